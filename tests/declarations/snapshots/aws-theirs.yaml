aws:autoscaling/group:Group etl-workers:
  after: Identity, Launch, LaunchTemplate-workers, Survey, Sweeper-machines
  derived from:
    maxSize: Identity, Survey
    mixedInstancesPolicy: Identity, LaunchTemplate-workers, Survey
    name: Identity, Survey
    tags: Identity, Launch, Survey
    vpcZoneIdentifiers: Identity, Survey
  ignoreChanges:
  - desiredCapacity
  inputs:
    desiredCapacity: 0.0
    forceDelete: true
    maxSize: 2000.0
    minSize: 0.0
    mixedInstancesPolicy:
      instancesDistribution:
        onDemandPercentageAboveBaseCapacity: 0.0
        spotAllocationStrategy: price-capacity-optimized
      launchTemplate:
        launchTemplateSpecification:
          launchTemplateId: id of LaunchTemplate etl-workers
          version: '1'
        overrides:
        - instanceType: n1-standard-8
        - instanceType: n1-standard-4
    name: daskstack-etl-0123456789ab
    protectFromScaleIn: true
    suspendedProcesses:
    - AZRebalance
    - ReplaceUnhealthy
    tags:
    - key: daskstack.cluster-id
      propagateAtLaunch: false
      value: 0123456789abcdef
    - key: daskstack.name
      propagateAtLaunch: false
      value: etl
    - key: daskstack.owner
      propagateAtLaunch: false
      value: ann
    - key: daskstack.created
      propagateAtLaunch: false
      value: '4000000000'
    - key: daskstack.region
      propagateAtLaunch: false
      value: us-east-1
    - key: daskstack.target
      propagateAtLaunch: false
      value: aws
    - key: daskstack.role
      propagateAtLaunch: false
      value: worker
    - key: Name
      propagateAtLaunch: false
      value: daskstack-etl-0123456789ab-worker
    - key: daskstack.generation
      propagateAtLaunch: false
      value: eec6872ceaf0
    vpcZoneIdentifiers:
    - subnet
    waitForCapacityTimeout: '0'
  provider: aws
aws:cloudwatch/logGroup:LogGroup etl:
  after: Identity, Survey
  derived from:
    name: Identity, Survey
    tags: Identity, Survey
  inputs:
    name: /daskstack/daskstack-etl-0123456789ab
    retentionInDays: 30.0
    tags:
      Name: daskstack-etl-0123456789ab
      daskstack.cluster-id: 0123456789abcdef
      daskstack.created: '4000000000'
      daskstack.name: etl
      daskstack.owner: ann
      daskstack.region: us-east-1
      daskstack.target: aws
  provider: aws
aws:ec2/instance:Instance etl-scheduler:
  after: Identity, Launch, SecretVersion-scheduler, SecurityGroup-scheduler, Survey, Sweeper-machines
  deleteBeforeReplace: true
  derived from:
    ami: Identity, Survey
    associatePublicIpAddress: Identity, Survey
    iamInstanceProfile: Identity, Survey
    instanceType: Identity, Survey
    rootBlockDevice: Identity, Survey
    subnetId: Identity, Survey
    tags: Identity, Survey
    userData: Launch
    volumeTags: Identity, Survey
    vpcSecurityGroupIds: Identity, SecurityGroup-scheduler, Survey
  inputs:
    ami: IMAGE
    associatePublicIpAddress: false
    iamInstanceProfile: one
    instanceInitiatedShutdownBehavior: terminate
    instanceType: e2-standard-2
    metadataOptions:
      httpPutResponseHopLimit: 1.0
      httpTokens: required
    rootBlockDevice:
      encrypted: true
      kmsKeyId: null
      throughput: null
      volumeSize: 50.0
      volumeType: gp3
    subnetId: subnet
    tags:
      Name: daskstack-etl-0123456789ab-scheduler
      daskstack.cluster-id: 0123456789abcdef
      daskstack.created: '4000000000'
      daskstack.name: etl
      daskstack.owner: ann
      daskstack.region: us-east-1
      daskstack.role: scheduler
      daskstack.target: aws
    userData: |
      #cloud-config
      write_files:
      - path: /etc/daskstack/boot.sh
        content: |
          set -eu
          image=111111111111.dkr.ecr.us-east-1.amazonaws.com/dask@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
          disk=
          read -r instance </var/lib/cloud/data/instance-id
          machine=scheduler
          container=daskstack
          log=/var/log/daskstack-boot.log
          exec >>$log 2>&1

          # Docker ships what the node says. This ships what is said before it, to the same stream.
          ship_log() {
              touch $log.sent
              tail -c +$(($(wc -c <$log.sent) + 1)) $log >$log.new
              [ -s $log.new ] || return 0
              python3 -c 'import json, sys, time
          print(json.dumps([dict(timestamp=int(time.time() * 1000), message=sys.stdin.read()[-50000:])]))
          ' <$log.new >$log.json
              set -- --region us-east-1 --log-group-name /daskstack/daskstack-etl-0123456789ab --log-stream-name "$machine"
              aws logs create-log-stream "$@" 2>/dev/null || true
              if aws logs put-log-events "$@" --log-events file://$log.json >/dev/null; then
                  cat $log.new >>$log.sent
              fi
          }
          trap 'wait; ship_log' EXIT

          log_in() { aws ecr get-login-password --region us-east-1 | docker login --username AWS --password-stdin "${image%%/*}" >/dev/null; }

          for device in /dev/disk/by-id/nvme-Amazon_EC2_NVMe_Instance_Storage_*; do disk=$device; done
          mkdir -p /var/lib/daskstack/scratch
          if [ -e "$disk" ]; then
              mkfs.ext4 -q -F -E nodiscard "$disk"
              mount "$disk" /var/lib/daskstack/scratch
          fi
          chmod 1777 /var/lib/daskstack/scratch

          echo "boot: pulling $image"
          ship_log &
          tries=6
          until log_in && docker pull --quiet "$image"; do
              echo "boot: the pull failed"
              wait
              ship_log
              [ $((tries -= 1)) -gt 0 ]
              sleep 10
          done

          wait
          echo "boot: starting the node"
          ship_log &
          docker run --detach --name "$container" --network host --volume /var/lib/daskstack/scratch:/tmp \
              --cap-drop ALL --security-opt no-new-privileges --ulimit nofile=65536 --shm-size 8g \
              --stop-signal HUP --stop-timeout 25 --log-driver awslogs --log-opt awslogs-region=us-east-1 --log-opt awslogs-group=/daskstack/daskstack-etl-0123456789ab --log-opt awslogs-stream="$machine" \
              "$image" python3 -m daskstack.node.agent '{"target":"aws","region":"us-east-1","network":"theirs"}' daskstack/scheduler/0123456789abcdef "$machine" 78145b22cbce >/dev/null
          trap 'docker stop "$container"' TERM
          docker wait "$container" >/dev/null &
          wait $!
      - path: /etc/systemd/system/daskstack.service
        content: |
          [Unit]
          Wants=network-online.target docker.service
          After=network-online.target docker.service
          SuccessAction=poweroff
          FailureAction=poweroff

          [Service]
          ExecStart=/bin/sh /etc/daskstack/boot.sh
          KillMode=mixed
          StandardOutput=journal+console
          SyslogIdentifier=daskstack
          SyslogLevel=warning

          [Install]
          WantedBy=multi-user.target
      runcmd:
      - - systemctl
        - mask
        - --now
        - --no-block
        - ecs.service
      - - systemctl
        - daemon-reload
      - - systemctl
        - enable
        - --now
        - --no-block
        - daskstack.service
    userDataReplaceOnChange: true
    volumeTags:
      Name: daskstack-etl-0123456789ab-scheduler
      daskstack.cluster-id: 0123456789abcdef
      daskstack.created: '4000000000'
      daskstack.name: etl
      daskstack.owner: ann
      daskstack.region: us-east-1
      daskstack.role: scheduler
      daskstack.target: aws
    vpcSecurityGroupIds:
    - id of SecurityGroup etl-scheduler
  provider: aws
aws:ec2/launchTemplate:LaunchTemplate etl-workers:
  after: Identity, Launch, Secret-worker, SecurityGroup-worker, Survey
  derived from:
    blockDeviceMappings: Identity, Survey
    iamInstanceProfile: Identity, Survey
    imageId: Identity, Survey
    name: Identity, Survey
    networkInterfaces: Identity, SecurityGroup-worker, Survey
    tagSpecifications: Identity, Launch, Survey
    tags: Identity, Survey
    userData: Identity, Launch, Survey
  inputs:
    blockDeviceMappings:
    - deviceName: /dev/xvda
      ebs:
        deleteOnTermination: 'true'
        encrypted: 'true'
        kmsKeyId: null
        throughput: null
        volumeSize: 200.0
        volumeType: gp3
    iamInstanceProfile:
      name: two
    imageId: IMAGE
    instanceInitiatedShutdownBehavior: terminate
    metadataOptions:
      httpPutResponseHopLimit: 1.0
      httpTokens: required
    name: daskstack-etl-0123456789ab
    networkInterfaces:
    - associatePublicIpAddress: 'false'
      deleteOnTermination: 'true'
      securityGroups:
      - id of SecurityGroup etl-worker
    tagSpecifications:
    - resourceType: instance
      tags:
        Name: daskstack-etl-0123456789ab-worker
        daskstack.cluster-id: 0123456789abcdef
        daskstack.created: '4000000000'
        daskstack.generation: eec6872ceaf0
        daskstack.name: etl
        daskstack.owner: ann
        daskstack.region: us-east-1
        daskstack.role: worker
        daskstack.target: aws
    - resourceType: volume
      tags:
        Name: daskstack-etl-0123456789ab-worker
        daskstack.cluster-id: 0123456789abcdef
        daskstack.created: '4000000000'
        daskstack.generation: eec6872ceaf0
        daskstack.name: etl
        daskstack.owner: ann
        daskstack.region: us-east-1
        daskstack.role: worker
        daskstack.target: aws
    - resourceType: network-interface
      tags:
        Name: daskstack-etl-0123456789ab-worker
        daskstack.cluster-id: 0123456789abcdef
        daskstack.created: '4000000000'
        daskstack.generation: eec6872ceaf0
        daskstack.name: etl
        daskstack.owner: ann
        daskstack.region: us-east-1
        daskstack.role: worker
        daskstack.target: aws
    tags:
      Name: daskstack-etl-0123456789ab
      daskstack.cluster-id: 0123456789abcdef
      daskstack.created: '4000000000'
      daskstack.name: etl
      daskstack.owner: ann
      daskstack.region: us-east-1
      daskstack.target: aws
    userData: I2Nsb3VkLWNvbmZpZwp3cml0ZV9maWxlczoKLSBwYXRoOiAvZXRjL2Rhc2tzdGFjay9ib290LnNoCiAgY29udGVudDogfAogICAgc2V0IC1ldQogICAgaW1hZ2U9MTExMTExMTExMTExLmRrci5lY3IudXMtZWFzdC0xLmFtYXpvbmF3cy5jb20vZGFza0BzaGEyNTY6YWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYQogICAgZGlzaz0KICAgIHJlYWQgLXIgaW5zdGFuY2UgPC92YXIvbGliL2Nsb3VkL2RhdGEvaW5zdGFuY2UtaWQKICAgIG1hY2hpbmU9d29ya2VyLSRpbnN0YW5jZQogICAgY29udGFpbmVyPWRhc2tzdGFjawogICAgbG9nPS92YXIvbG9nL2Rhc2tzdGFjay1ib290LmxvZwogICAgZXhlYyA+PiRsb2cgMj4mMQoKICAgICMgRG9ja2VyIHNoaXBzIHdoYXQgdGhlIG5vZGUgc2F5cy4gVGhpcyBzaGlwcyB3aGF0IGlzIHNhaWQgYmVmb3JlIGl0LCB0byB0aGUgc2FtZSBzdHJlYW0uCiAgICBzaGlwX2xvZygpIHsKICAgICAgICB0b3VjaCAkbG9nLnNlbnQKICAgICAgICB0YWlsIC1jICskKCgkKHdjIC1jIDwkbG9nLnNlbnQpICsgMSkpICRsb2cgPiRsb2cubmV3CiAgICAgICAgWyAtcyAkbG9nLm5ldyBdIHx8IHJldHVybiAwCiAgICAgICAgcHl0aG9uMyAtYyAnaW1wb3J0IGpzb24sIHN5cywgdGltZQogICAgcHJpbnQoanNvbi5kdW1wcyhbZGljdCh0aW1lc3RhbXA9aW50KHRpbWUudGltZSgpICogMTAwMCksIG1lc3NhZ2U9c3lzLnN0ZGluLnJlYWQoKVstNTAwMDA6XSldKSkKICAgICcgPCRsb2cubmV3ID4kbG9nLmpzb24KICAgICAgICBzZXQgLS0gLS1yZWdpb24gdXMtZWFzdC0xIC0tbG9nLWdyb3VwLW5hbWUgL2Rhc2tzdGFjay9kYXNrc3RhY2stZXRsLTAxMjM0NTY3ODlhYiAtLWxvZy1zdHJlYW0tbmFtZSAiJG1hY2hpbmUiCiAgICAgICAgYXdzIGxvZ3MgY3JlYXRlLWxvZy1zdHJlYW0gIiRAIiAyPi9kZXYvbnVsbCB8fCB0cnVlCiAgICAgICAgaWYgYXdzIGxvZ3MgcHV0LWxvZy1ldmVudHMgIiRAIiAtLWxvZy1ldmVudHMgZmlsZTovLyRsb2cuanNvbiA+L2Rldi9udWxsOyB0aGVuCiAgICAgICAgICAgIGNhdCAkbG9nLm5ldyA+PiRsb2cuc2VudAogICAgICAgIGZpCiAgICB9CiAgICB0cmFwICd3YWl0OyBzaGlwX2xvZycgRVhJVAoKICAgIGxvZ19pbigpIHsgYXdzIGVjciBnZXQtbG9naW4tcGFzc3dvcmQgLS1yZWdpb24gdXMtZWFzdC0xIHwgZG9ja2VyIGxvZ2luIC0tdXNlcm5hbWUgQVdTIC0tcGFzc3dvcmQtc3RkaW4gIiR7aW1hZ2UlJS8qfSIgPi9kZXYvbnVsbDsgfQoKICAgIGZvciBkZXZpY2UgaW4gL2Rldi9kaXNrL2J5LWlkL252bWUtQW1hem9uX0VDMl9OVk1lX0luc3RhbmNlX1N0b3JhZ2VfKjsgZG8gZGlzaz0kZGV2aWNlOyBkb25lCiAgICBta2RpciAtcCAvdmFyL2xpYi9kYXNrc3RhY2svc2NyYXRjaAogICAgaWYgWyAtZSAiJGRpc2siIF07IHRoZW4KICAgICAgICBta2ZzLmV4dDQgLXEgLUYgLUUgbm9kaXNjYXJkICIkZGlzayIKICAgICAgICBtb3VudCAiJGRpc2siIC92YXIvbGliL2Rhc2tzdGFjay9zY3JhdGNoCiAgICBmaQogICAgY2htb2QgMTc3NyAvdmFyL2xpYi9kYXNrc3RhY2svc2NyYXRjaAoKICAgIGVjaG8gImJvb3Q6IHB1bGxpbmcgJGltYWdlIgogICAgc2hpcF9sb2cgJgogICAgdHJpZXM9NgogICAgdW50aWwgbG9nX2luICYmIGRvY2tlciBwdWxsIC0tcXVpZXQgIiRpbWFnZSI7IGRvCiAgICAgICAgZWNobyAiYm9vdDogdGhlIHB1bGwgZmFpbGVkIgogICAgICAgIHdhaXQKICAgICAgICBzaGlwX2xvZwogICAgICAgIFsgJCgodHJpZXMgLT0gMSkpIC1ndCAwIF0KICAgICAgICBzbGVlcCAxMAogICAgZG9uZQogICAgc3lzdGVtY3RsIHN0YXJ0IG52aWRpYS1rbW9kLWxvYWQuc2VydmljZSB8fCB0cnVlCiAgICBzeXN0ZW1jdGwgc3RhcnQgbnZpZGlhLXBlcnNpc3RlbmNlZC5zZXJ2aWNlIHx8IHRydWUKICAgIHN5c3RlbWN0bCBzdGFydCBudmlkaWEtZmFicmljbWFuYWdlci5zZXJ2aWNlIHx8IHRydWUKCiAgICB3YWl0CiAgICBlY2hvICJib290OiBzdGFydGluZyB0aGUgbm9kZSIKICAgIHNoaXBfbG9nICYKICAgIGRvY2tlciBydW4gLS1kZXRhY2ggLS1uYW1lICIkY29udGFpbmVyIiAtLW5ldHdvcmsgaG9zdCAtLXZvbHVtZSAvdmFyL2xpYi9kYXNrc3RhY2svc2NyYXRjaDovdG1wIFwKICAgICAgICAtLWNhcC1kcm9wIEFMTCAtLXNlY3VyaXR5LW9wdCBuby1uZXctcHJpdmlsZWdlcyAtLXVsaW1pdCBub2ZpbGU9NjU1MzYgLS1zaG0tc2l6ZSA4ZyBcCiAgICAgICAgLS1zdG9wLXNpZ25hbCBIVVAgLS1zdG9wLXRpbWVvdXQgMjUgLS1sb2ctZHJpdmVyIGF3c2xvZ3MgLS1sb2ctb3B0IGF3c2xvZ3MtcmVnaW9uPXVzLWVhc3QtMSAtLWxvZy1vcHQgYXdzbG9ncy1ncm91cD0vZGFza3N0YWNrL2Rhc2tzdGFjay1ldGwtMDEyMzQ1Njc4OWFiIC0tbG9nLW9wdCBhd3Nsb2dzLXN0cmVhbT0iJG1hY2hpbmUiIC0tcnVudGltZSBudmlkaWEgLS1lbnYgTlZJRElBX1ZJU0lCTEVfREVWSUNFUz1hbGwgLS1lbnYgTlZJRElBX0RSSVZFUl9DQVBBQklMSVRJRVM9Y29tcHV0ZSx1dGlsaXR5IFwKICAgICAgICAiJGltYWdlIiBweXRob24zIC1tIGRhc2tzdGFjay5ub2RlLmFnZW50ICd7InRhcmdldCI6ImF3cyIsInJlZ2lvbiI6InVzLWVhc3QtMSIsIm5ldHdvcmsiOiJ0aGVpcnMifScgZGFza3N0YWNrL3dvcmtlci8wMTIzNDU2Nzg5YWJjZGVmICIkbWFjaGluZSIgZTljZDY2ZWEwNGFjID4vZGV2L251bGwKICAgIHRyYXAgJ2RvY2tlciBzdG9wICIkY29udGFpbmVyIicgVEVSTQogICAgZG9ja2VyIHdhaXQgIiRjb250YWluZXIiID4vZGV2L251bGwgJgogICAgd2FpdCAkIQotIHBhdGg6IC9ldGMvc3lzdGVtZC9zeXN0ZW0vZGFza3N0YWNrLnNlcnZpY2UKICBjb250ZW50OiB8CiAgICBbVW5pdF0KICAgIFdhbnRzPW5ldHdvcmstb25saW5lLnRhcmdldCBkb2NrZXIuc2VydmljZQogICAgQWZ0ZXI9bmV0d29yay1vbmxpbmUudGFyZ2V0IGRvY2tlci5zZXJ2aWNlCiAgICBTdWNjZXNzQWN0aW9uPXBvd2Vyb2ZmCiAgICBGYWlsdXJlQWN0aW9uPXBvd2Vyb2ZmCgogICAgW1NlcnZpY2VdCiAgICBFeGVjU3RhcnQ9L2Jpbi9zaCAvZXRjL2Rhc2tzdGFjay9ib290LnNoCiAgICBLaWxsTW9kZT1taXhlZAogICAgU3RhbmRhcmRPdXRwdXQ9am91cm5hbCtjb25zb2xlCiAgICBTeXNsb2dJZGVudGlmaWVyPWRhc2tzdGFjawogICAgU3lzbG9nTGV2ZWw9d2FybmluZwoKICAgIFtJbnN0YWxsXQogICAgV2FudGVkQnk9bXVsdGktdXNlci50YXJnZXQKcnVuY21kOgotIC0gc3lzdGVtY3RsCiAgLSBtYXNrCiAgLSAtLW5vdwogIC0gLS1uby1ibG9jawogIC0gZWNzLnNlcnZpY2UKLSAtIHN5c3RlbWN0bAogIC0gZGFlbW9uLXJlbG9hZAotIC0gc3lzdGVtY3RsCiAgLSBlbmFibGUKICAtIC0tbm93CiAgLSAtLW5vLWJsb2NrCiAgLSBkYXNrc3RhY2suc2VydmljZQo=
  provider: aws
aws:ec2/securityGroup:SecurityGroup etl-scheduler:
  after: Identity, SecurityGroup-worker, Survey, Sweeper-network
  derived from:
    ingress: Identity, SecurityGroup-worker, Survey
    name: Identity, Survey
    tags: Identity, Survey
    vpcId: Identity, Survey
  inputs:
    description: Dask scheduler
    egress:
    - cidrBlocks:
      - 0.0.0.0/0
      fromPort: 0.0
      protocol: '-1'
      toPort: 0.0
    ingress:
    - cidrBlocks:
      - 203.0.113.7/32
      fromPort: 8786.0
      protocol: tcp
      toPort: 8787.0
    - fromPort: 8786.0
      protocol: tcp
      securityGroups:
      - id of SecurityGroup etl-worker
      toPort: 8787.0
    name: daskstack-etl-0123456789ab-scheduler
    revokeRulesOnDelete: true
    tags:
      Name: daskstack-etl-0123456789ab-scheduler
      daskstack.cluster-id: 0123456789abcdef
      daskstack.created: '4000000000'
      daskstack.name: etl
      daskstack.owner: ann
      daskstack.region: us-east-1
      daskstack.role: scheduler
      daskstack.target: aws
    vpcId: theirs
  provider: aws
aws:ec2/securityGroup:SecurityGroup etl-worker:
  after: Identity, Survey, Sweeper-network
  derived from:
    name: Identity, Survey
    tags: Identity, Survey
    vpcId: Identity, Survey
  inputs:
    description: Dask worker
    name: daskstack-etl-0123456789ab-worker
    revokeRulesOnDelete: true
    tags:
      Name: daskstack-etl-0123456789ab-worker
      daskstack.cluster-id: 0123456789abcdef
      daskstack.created: '4000000000'
      daskstack.name: etl
      daskstack.owner: ann
      daskstack.region: us-east-1
      daskstack.role: worker
      daskstack.target: aws
    vpcId: theirs
  provider: aws
aws:scheduler/schedule:Schedule etl-scheduler:
  after: Identity, Instance-scheduler, ScheduleGroup, Survey
  derived from:
    groupName: ScheduleGroup
    scheduleExpression: Identity, Survey
    state: Identity, Survey
    target: Identity, Instance-scheduler, Survey
  inputs:
    flexibleTimeWindow:
      mode: 'OFF'
    groupName: daskstack-etl-0123456789ab
    name: scheduler
    scheduleExpression: at(2099-01-01T00:00:00)
    state: DISABLED
    target:
      arn: arn:aws:scheduler:::aws-sdk:ec2:terminateInstances
      input: '{"InstanceIds": ["id of Instance etl-scheduler"]}'
      roleArn: arn:aws:iam::111111111111:role/three
  provider: aws
aws:scheduler/schedule:Schedule etl-secret-scheduler:
  after: Identity, ScheduleGroup, Secret-scheduler, Survey
  derived from:
    groupName: ScheduleGroup
    scheduleExpression: Identity, Survey
    state: Identity, Survey
    target: Identity, Secret-scheduler, Survey
  inputs:
    flexibleTimeWindow:
      mode: 'OFF'
    groupName: daskstack-etl-0123456789ab
    name: secret-scheduler
    scheduleExpression: at(2099-01-01T00:00:00)
    state: DISABLED
    target:
      arn: arn:aws:scheduler:::aws-sdk:secretsmanager:deleteSecret
      input: '{"SecretId": "daskstack/scheduler/0123456789abcdef", "ForceDeleteWithoutRecovery": true}'
      roleArn: arn:aws:iam::111111111111:role/three
  provider: aws
aws:scheduler/schedule:Schedule etl-secret-worker:
  after: Identity, ScheduleGroup, Secret-worker, Survey
  derived from:
    groupName: ScheduleGroup
    scheduleExpression: Identity, Survey
    state: Identity, Survey
    target: Identity, Secret-worker, Survey
  inputs:
    flexibleTimeWindow:
      mode: 'OFF'
    groupName: daskstack-etl-0123456789ab
    name: secret-worker
    scheduleExpression: at(2099-01-01T00:00:00)
    state: DISABLED
    target:
      arn: arn:aws:scheduler:::aws-sdk:secretsmanager:deleteSecret
      input: '{"SecretId": "daskstack/worker/0123456789abcdef", "ForceDeleteWithoutRecovery": true}'
      roleArn: arn:aws:iam::111111111111:role/three
  provider: aws
aws:scheduler/schedule:Schedule etl-workers:
  after: Identity, ScheduleGroup, Survey
  derived from:
    groupName: ScheduleGroup
    scheduleExpression: Identity, Survey
    state: Identity, Survey
    target: Identity, Survey
  inputs:
    flexibleTimeWindow:
      mode: 'OFF'
    groupName: daskstack-etl-0123456789ab
    name: workers
    scheduleExpression: at(2099-01-01T00:00:00)
    state: DISABLED
    target:
      arn: arn:aws:scheduler:::aws-sdk:autoscaling:deleteAutoScalingGroup
      input: '{"AutoScalingGroupName": "daskstack-etl-0123456789ab", "ForceDelete": true}'
      roleArn: arn:aws:iam::111111111111:role/three
  provider: aws
aws:scheduler/scheduleGroup:ScheduleGroup etl:
  after: Identity, Survey
  derived from:
    name: Identity, Survey
    tags: Identity, Survey
  inputs:
    name: daskstack-etl-0123456789ab
    tags:
      Name: daskstack-etl-0123456789ab
      daskstack.cluster-id: 0123456789abcdef
      daskstack.created: '4000000000'
      daskstack.name: etl
      daskstack.owner: ann
      daskstack.region: us-east-1
      daskstack.target: aws
  provider: aws
aws:secretsmanager/secret:Secret etl-scheduler:
  after: Identity, Survey
  derived from:
    name: Identity, Survey
    tags: Identity, Survey
  inputs:
    name: daskstack/scheduler/0123456789abcdef
    recoveryWindowInDays: 0.0
    tags:
      Name: daskstack-etl-0123456789ab
      daskstack.cluster-id: 0123456789abcdef
      daskstack.created: '4000000000'
      daskstack.name: etl
      daskstack.owner: ann
      daskstack.region: us-east-1
      daskstack.target: aws
  provider: aws
aws:secretsmanager/secret:Secret etl-worker:
  after: Identity, Survey
  derived from:
    name: Identity, Survey
    tags: Identity, Survey
  inputs:
    name: daskstack/worker/0123456789abcdef
    recoveryWindowInDays: 0.0
    tags:
      Name: daskstack-etl-0123456789ab
      daskstack.cluster-id: 0123456789abcdef
      daskstack.created: '4000000000'
      daskstack.name: etl
      daskstack.owner: ann
      daskstack.region: us-east-1
      daskstack.target: aws
  provider: aws
aws:secretsmanager/secretVersion:SecretVersion etl-scheduler:
  after: Identity, Launch, Secret-scheduler, Survey
  derived from:
    secretId: Secret-scheduler
    secretString: Identity, Launch, Survey
  inputs:
    secretId: id of Secret etl-scheduler
    secretString:
      SECRET: '{"identity":{"cluster_id":"0123456789abcdef","name":"etl","target":"aws","scope":"here","owner":"ann","created":4000000000.0,"region":"us-east-1","network":"theirs"},"machine":"","template":{"role":"scheduler","keys":{"ca":"CA","cert":"scheduler","key":"KEY of scheduler"},"image":"111111111111.dkr.ecr.us-east-1.amazonaws.com/dask@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa","environ":{},"dask_config":{},"tags":{},"local_directory":null,"sizing":{},"hardware":{"disk_key":null,"identity":{"deadline":"three","scheduler":"one","worker":"two"},"machine_image":null,"private":true,"scheduler_port":null,"scheduler_vm_types":["small"],"security_groups":[],"share":[],"subnets":["subnet"],"zone":"us-east-1a"}},"policy":{"by_pool":{"default":{"minimum":1,"maximum":1000,"ceiling":1000}},"created":4000000000.0,"deadline":null,"idle_timeout":1800.0,"start_timeout":900.0,"connect_timeout":30.0,"silence_timeout":180.0,"drain_timeout":120.0,"keeps_packages":true},"scheduler":{"host":"127.0.0.1","port":8786,"http_port":8787},"listen":"0.0.0.0","versions":{"dask":"1","distributed":"1","python":"3.11"},"notice_seconds":110.0,"spent":0.0,"generation":"78145b22cbce"}'
  provider: aws
aws:secretsmanager/secretVersion:SecretVersion etl-worker:
  after: Identity, Instance-scheduler, Launch, Secret-worker, Survey
  derived from:
    secretId: Secret-worker
    secretString: Identity, Instance-scheduler, Launch, Survey
  inputs:
    secretId: id of Secret etl-worker
    secretString:
      SECRET: '{"identity":{"cluster_id":"0123456789abcdef","name":"etl","target":"aws","scope":"here","owner":"ann","created":4000000000.0,"region":"us-east-1","network":"theirs"},"machine":"","template":{"role":"worker","keys":{"ca":"CA","cert":"worker","key":"KEY of worker"},"image":"111111111111.dkr.ecr.us-east-1.amazonaws.com/dask@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa","environ":{},"dask_config":{},"tags":{},"local_directory":null,"sizing":{"gpus":1},"hardware":{"capacity_reservation":null,"disk_key":null,"identity":{"deadline":"three","scheduler":"one","worker":"two"},"machine_image":null,"private":true,"security_groups":[],"share":[],"spot_policy":"spot","subnets":["subnet"],"worker_cpu":null,"worker_disk_size":214748364800,"worker_gpu_type":null,"worker_memory":null,"worker_vm_types":["first","second"],"zone":"us-east-1a"}},"policy":{"by_pool":{"default":{"minimum":1,"maximum":1000,"ceiling":1000}},"created":4000000000.0,"deadline":null,"idle_timeout":1800.0,"start_timeout":900.0,"connect_timeout":30.0,"silence_timeout":180.0,"drain_timeout":120.0,"keeps_packages":true},"scheduler":{"host":"PRIVATE","port":8786,"http_port":8787},"listen":null,"versions":{"dask":"1","distributed":"1","python":"3.11"},"notice_seconds":110.0,"generation":"e9cd66ea04ac"}'
  provider: aws
aws:vpc/securityGroupEgressRule:SecurityGroupEgressRule etl-workers-out:
  after: Identity, SecurityGroup-worker, Survey
  derived from:
    securityGroupId: SecurityGroup-worker
    tags: Identity, Survey
  inputs:
    cidrIpv4: 0.0.0.0/0
    ipProtocol: '-1'
    securityGroupId: id of SecurityGroup etl-worker
    tags:
      Name: daskstack-etl-0123456789ab
      daskstack.cluster-id: 0123456789abcdef
      daskstack.created: '4000000000'
      daskstack.name: etl
      daskstack.owner: ann
      daskstack.region: us-east-1
      daskstack.target: aws
  provider: aws
aws:vpc/securityGroupIngressRule:SecurityGroupIngressRule etl-scheduler-to-workers:
  after: Identity, SecurityGroup-scheduler, SecurityGroup-worker, Survey
  derived from:
    referencedSecurityGroupId: SecurityGroup-scheduler
    securityGroupId: SecurityGroup-worker
    tags: Identity, Survey
  inputs:
    ipProtocol: '-1'
    referencedSecurityGroupId: id of SecurityGroup etl-scheduler
    securityGroupId: id of SecurityGroup etl-worker
    tags:
      Name: daskstack-etl-0123456789ab
      daskstack.cluster-id: 0123456789abcdef
      daskstack.created: '4000000000'
      daskstack.name: etl
      daskstack.owner: ann
      daskstack.region: us-east-1
      daskstack.target: aws
  provider: aws
aws:vpc/securityGroupIngressRule:SecurityGroupIngressRule etl-workers-to-workers:
  after: Identity, SecurityGroup-worker, Survey
  derived from:
    referencedSecurityGroupId: SecurityGroup-worker
    securityGroupId: SecurityGroup-worker
    tags: Identity, Survey
  inputs:
    ipProtocol: '-1'
    referencedSecurityGroupId: id of SecurityGroup etl-worker
    securityGroupId: id of SecurityGroup etl-worker
    tags:
      Name: daskstack-etl-0123456789ab
      daskstack.cluster-id: 0123456789abcdef
      daskstack.created: '4000000000'
      daskstack.name: etl
      daskstack.owner: ann
      daskstack.region: us-east-1
      daskstack.target: aws
  provider: aws
pulumi-python:dynamic/daskstack:FirstWorkers etl:
  after: Group-workers, Identity, Launch
  derived from:
    identity: Identity
    policy: Launch
  inputs:
    __provider: daskstack.targets.common.cloud.providers.FirstWorkersProvider
    identity: '{"cluster_id": "0123456789abcdef", "name": "etl", "scope": "here", "owner": "ann", "created": 4000000000, "target": "aws", "region": "us-east-1", "network": "theirs", "project": ""}'
    policy: '{"by_pool":{"default":{"minimum":1,"maximum":1000,"ceiling":1000}},"created":4000000000.0,"deadline":null,"idle_timeout":1800,"start_timeout":900,"connect_timeout":30,"silence_timeout":180,"drain_timeout":120,"keeps_packages":true}'
pulumi-python:dynamic/daskstack:Identity etl:
  inputs:
    __provider: daskstack.components.providers.IdentityProvider
    name: etl
    node_version: '6'
    place: '{"target":"aws","region":"us-east-1","network":"theirs"}'
pulumi-python:dynamic/daskstack:Launch etl:
  after: Identity, Survey
  derived from:
    architecture: Survey
    identity: Identity
    policy: Identity, Survey
    template: Identity, Survey
    user_data: Identity, Survey
  inputs:
    __provider: daskstack.components.cloud_providers.LaunchProvider
    architecture: amd64
    identity: '{"cluster_id": "0123456789abcdef", "name": "etl", "scope": "here", "owner": "ann", "created": 4000000000, "target": "aws", "region": "us-east-1", "network": "theirs", "project": ""}'
    policy: '{"by_pool":{"default":{"minimum":1,"maximum":1000,"ceiling":1000}},"created":4000000000.0,"deadline":null,"idle_timeout":1800,"start_timeout":900,"connect_timeout":30,"silence_timeout":180,"drain_timeout":120,"keeps_packages":true}'
    template:
      SECRET: '{"role":"scheduler","keys":{"ca":"CA","cert":"scheduler","key":"KEY of scheduler"},"image":"111111111111.dkr.ecr.us-east-1.amazonaws.com/dask@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa","environ":{},"dask_config":{},"tags":{},"local_directory":null,"sizing":{},"hardware":{"disk_key":null,"identity":{"deadline":"three","scheduler":"one","worker":"two"},"machine_image":null,"private":true,"scheduler_port":null,"scheduler_vm_types":["small"],"security_groups":[],"share":[],"subnets":["subnet"],"zone":"us-east-1a"}}'
    user_data: |
      #cloud-config
      write_files:
      - path: /etc/daskstack/boot.sh
        content: |
          set -eu
          image=111111111111.dkr.ecr.us-east-1.amazonaws.com/dask@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
          disk=
          read -r instance </var/lib/cloud/data/instance-id
          machine=scheduler
          container=daskstack
          log=/var/log/daskstack-boot.log
          exec >>$log 2>&1

          # Docker ships what the node says. This ships what is said before it, to the same stream.
          ship_log() {
              touch $log.sent
              tail -c +$(($(wc -c <$log.sent) + 1)) $log >$log.new
              [ -s $log.new ] || return 0
              python3 -c 'import json, sys, time
          print(json.dumps([dict(timestamp=int(time.time() * 1000), message=sys.stdin.read()[-50000:])]))
          ' <$log.new >$log.json
              set -- --region us-east-1 --log-group-name /daskstack/daskstack-etl-0123456789ab --log-stream-name "$machine"
              aws logs create-log-stream "$@" 2>/dev/null || true
              if aws logs put-log-events "$@" --log-events file://$log.json >/dev/null; then
                  cat $log.new >>$log.sent
              fi
          }
          trap 'wait; ship_log' EXIT

          log_in() { aws ecr get-login-password --region us-east-1 | docker login --username AWS --password-stdin "${image%%/*}" >/dev/null; }

          for device in /dev/disk/by-id/nvme-Amazon_EC2_NVMe_Instance_Storage_*; do disk=$device; done
          mkdir -p /var/lib/daskstack/scratch
          if [ -e "$disk" ]; then
              mkfs.ext4 -q -F -E nodiscard "$disk"
              mount "$disk" /var/lib/daskstack/scratch
          fi
          chmod 1777 /var/lib/daskstack/scratch

          echo "boot: pulling $image"
          ship_log &
          tries=6
          until log_in && docker pull --quiet "$image"; do
              echo "boot: the pull failed"
              wait
              ship_log
              [ $((tries -= 1)) -gt 0 ]
              sleep 10
          done

          wait
          echo "boot: starting the node"
          ship_log &
          docker run --detach --name "$container" --network host --volume /var/lib/daskstack/scratch:/tmp \
              --cap-drop ALL --security-opt no-new-privileges --ulimit nofile=65536 --shm-size 8g \
              --stop-signal HUP --stop-timeout 25 --log-driver awslogs --log-opt awslogs-region=us-east-1 --log-opt awslogs-group=/daskstack/daskstack-etl-0123456789ab --log-opt awslogs-stream="$machine" \
              "$image" python3 -m daskstack.node.agent '{"target":"aws","region":"us-east-1","network":"theirs"}' daskstack/scheduler/0123456789abcdef "$machine" 78145b22cbce >/dev/null
          trap 'docker stop "$container"' TERM
          docker wait "$container" >/dev/null &
          wait $!
      - path: /etc/systemd/system/daskstack.service
        content: |
          [Unit]
          Wants=network-online.target docker.service
          After=network-online.target docker.service
          SuccessAction=poweroff
          FailureAction=poweroff

          [Service]
          ExecStart=/bin/sh /etc/daskstack/boot.sh
          KillMode=mixed
          StandardOutput=journal+console
          SyslogIdentifier=daskstack
          SyslogLevel=warning

          [Install]
          WantedBy=multi-user.target
      runcmd:
      - - systemctl
        - mask
        - --now
        - --no-block
        - ecs.service
      - - systemctl
        - daemon-reload
      - - systemctl
        - enable
        - --now
        - --no-block
        - daskstack.service
pulumi-python:dynamic/daskstack:Scheduler etl:
  after: Identity, Instance-scheduler, Launch, Survey
  derived from:
    identity: Identity
    machine: Instance-scheduler
    runtime: Identity, Instance-scheduler, Launch, Survey
    template: Identity, Survey
  inputs:
    __provider: daskstack.components.cloud_providers.SchedulerProvider
    identity: '{"cluster_id": "0123456789abcdef", "name": "etl", "scope": "here", "owner": "ann", "created": 4000000000, "target": "aws", "region": "us-east-1", "network": "theirs", "project": ""}'
    machine: id of Instance etl-scheduler
    runtime: '{"endpoint":{"host":"PRIVATE","port":8786,"http_port":8787},"manifest":{"versions":{"dask":"1","distributed":"1","python":"3.11.0"},"architecture":"amd64"},"image":"111111111111.dkr.ecr.us-east-1.amazonaws.com/dask@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa","policy":{"by_pool":{"default":{"minimum":1,"maximum":1000,"ceiling":1000}},"created":4000000000.0,"deadline":null,"idle_timeout":1800.0,"start_timeout":900.0,"connect_timeout":30.0,"silence_timeout":180.0,"drain_timeout":120.0,"keeps_packages":true}}'
    template:
      SECRET: '{"role":"scheduler","keys":{"ca":"CA","cert":"scheduler","key":"KEY of scheduler"},"image":"111111111111.dkr.ecr.us-east-1.amazonaws.com/dask@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa","environ":{},"dask_config":{},"tags":{},"local_directory":null,"sizing":{},"hardware":{"disk_key":null,"identity":{"deadline":"three","scheduler":"one","worker":"two"},"machine_image":null,"private":true,"scheduler_port":null,"scheduler_vm_types":["small"],"security_groups":[],"share":[],"subnets":["subnet"],"zone":"us-east-1a"}}'
pulumi-python:dynamic/daskstack:Settings etl:
  after: Identity, Survey, WorkerPool
  derived from:
    identity: Identity
    keys: Identity
    policy: Identity, Survey
    runtime: WorkerPool
  inputs:
    __provider: daskstack.components.providers.SettingsProvider
    identity: '{"cluster_id": "0123456789abcdef", "name": "etl", "scope": "here", "owner": "ann", "created": 4000000000, "target": "aws", "region": "us-east-1", "network": "theirs", "project": ""}'
    keys:
      SECRET: '{"ca":"CA","cert":"client","key":"KEY of client"}'
    policy: '{"by_pool":{"default":{"minimum":1,"maximum":1000,"ceiling":1000}},"created":4000000000.0,"deadline":null,"idle_timeout":1800,"start_timeout":900,"connect_timeout":30,"silence_timeout":180,"drain_timeout":120,"keeps_packages":true}'
    runtime: '{"endpoint":{"host":"PRIVATE","port":8786,"http_port":8787},"manifest":{"versions":{"dask":"1","distributed":"1","python":"3.11.0"},"architecture":"amd64"},"image":"111111111111.dkr.ecr.us-east-1.amazonaws.com/dask@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa","policy":{"by_pool":{"default":{"minimum":1,"maximum":1000,"ceiling":1000}},"created":4000000000.0,"deadline":null,"idle_timeout":1800.0,"start_timeout":900.0,"connect_timeout":30.0,"silence_timeout":180.0,"drain_timeout":120.0,"keeps_packages":true}}'
    settings:
      SECRET: '{"cluster_timeout":"none","identity":{"deadline":"three","scheduler":"one","worker":"two"},"image":"111111111111.dkr.ecr.us-east-1.amazonaws.com/dask@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa","n_workers":[1,1000],"network":"theirs","private":true,"scheduler_vm_types":"small","spot_policy":"spot","subnets":"subnet","target":"aws","worker_disk_size":"200GiB","worker_vm_types":["first","second"],"zone":"us-east-1a"}'
pulumi-python:dynamic/daskstack:Survey etl:
  after: Identity
  derived from:
    identity: Identity
  inputs:
    __provider: daskstack.components.cloud_providers.SurveyProvider
    identity: '{"cluster_id": "0123456789abcdef", "name": "etl", "scope": "here", "owner": "ann", "created": 4000000000, "target": "aws", "region": "us-east-1", "network": "theirs", "project": ""}'
    settings: '{"network":"theirs","private":true,"scheduler_vm_types":"small","spot_policy":"spot","subnets":"subnet","target":"aws","worker_disk_size":"200GiB","worker_vm_types":["first","second"],"zone":"us-east-1a"}'
pulumi-python:dynamic/daskstack:Sweeper etl-instances:
  after: Group-workers, Identity, Schedule-scheduler, Scheduler
  derived from:
    identity: Identity
  inputs:
    __provider: daskstack.components.cloud_providers.SweeperProvider
    identity: '{"cluster_id": "0123456789abcdef", "name": "etl", "scope": "here", "owner": "ann", "created": 4000000000, "target": "aws", "region": "us-east-1", "network": "theirs", "project": ""}'
    tier: machines
pulumi-python:dynamic/daskstack:Sweeper etl-machines:
  after: Identity, LogGroup, Schedule-workers, SecurityGroup-scheduler, SecurityGroup-worker, SecurityGroupEgressRule-workers-out, SecurityGroupIngressRule-scheduler-to-workers, SecurityGroupIngressRule-workers-to-workers, Survey, Sweeper-network
  derived from:
    identity: Identity
    subnets: Survey
  inputs:
    __provider: daskstack.components.cloud_providers.SweeperProvider
    identity: '{"cluster_id": "0123456789abcdef", "name": "etl", "scope": "here", "owner": "ann", "created": 4000000000, "target": "aws", "region": "us-east-1", "network": "theirs", "project": ""}'
    subnets: '{"us-east-1a":"subnet"}'
    tier: machines
pulumi-python:dynamic/daskstack:Sweeper etl-network:
  after: Identity
  derived from:
    identity: Identity
  inputs:
    __provider: daskstack.components.cloud_providers.SweeperProvider
    identity: '{"cluster_id": "0123456789abcdef", "name": "etl", "scope": "here", "owner": "ann", "created": 4000000000, "target": "aws", "region": "us-east-1", "network": "theirs", "project": ""}'
    tier: network
pulumi-python:dynamic/daskstack:WorkerPool etl:
  after: FirstWorkers, Identity, Launch, Scheduler, SecretVersion-worker, Survey, Sweeper-instances
  derived from:
    generations: Identity, Launch, Survey
    identity: Identity
    keys: Identity
    policy: Identity, Survey
    runtime: Scheduler
  inputs:
    __provider: daskstack.components.cloud_providers.WorkerPoolProvider
    changes: '{}'
    generations: '{"default": "eec6872ceaf0"}'
    identity: '{"cluster_id": "0123456789abcdef", "name": "etl", "scope": "here", "owner": "ann", "created": 4000000000, "target": "aws", "region": "us-east-1", "network": "theirs", "project": ""}'
    keys:
      SECRET: '{"ca":"CA","cert":"client","key":"KEY of client"}'
    policy: '{"by_pool":{"default":{"minimum":1,"maximum":1000,"ceiling":1000}},"created":4000000000.0,"deadline":null,"idle_timeout":1800,"start_timeout":900,"connect_timeout":30,"silence_timeout":180,"drain_timeout":120,"keeps_packages":true}'
    runtime: '{"endpoint":{"host":"PRIVATE","port":8786,"http_port":8787},"manifest":{"versions":{"dask":"1","distributed":"1","python":"3.11.0"},"architecture":"amd64"},"image":"111111111111.dkr.ecr.us-east-1.amazonaws.com/dask@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa","policy":{"by_pool":{"default":{"minimum":1,"maximum":1000,"ceiling":1000}},"created":4000000000.0,"deadline":null,"idle_timeout":1800.0,"start_timeout":900.0,"connect_timeout":30.0,"silence_timeout":180.0,"drain_timeout":120.0,"keeps_packages":true}}'
pulumi:providers:aws etl:
  after: Survey
  derived from:
    allowedAccountIds: Survey
    region: Survey
  inputs:
    allowedAccountIds: '["111111111111"]'
    maxRetries: '8'
    region: us-east-1
    skipCredentialsValidation: 'false'
    skipRegionValidation: 'true'
