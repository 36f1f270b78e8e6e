"""An administrator runs this once for an account. docs/team.md has the steps."""

import json
from pathlib import Path

import pulumi
import pulumi_aws as aws

config = pulumi.Config()
buckets = config.get_object("buckets", [])  # Those that nodes may read and write.
POLICIES = [Path(__file__).parents[2] / f"docs/aws-{x}-policy.json" for x in ("deployer", "ec2")]


def allow(actions, on, **more):
    return {"Effect": "Allow", "Action": actions.split(), "Resource": on, **more}


def document(statements):
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


def role(title, service, rights):
    trust = {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": service}}
    made = aws.iam.Role(title, name=f"dask-{title}", assume_role_policy=document([trust]))
    aws.iam.RolePolicy(title, role=made.name, policy=document(rights))
    return made


GROUPS = "arn:*:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/daskstack-*"
# A role needs its own account's leave even to read a stranger's public bucket.
PUBLIC = {
    "StringNotEquals": {
        "s3:ResourceAccount": "${aws:PrincipalAccount, 'none'}",
        "aws:ResourceOrgID": "${aws:PrincipalOrgID, 'none'}",
    }
}


def node_role(title, *more):
    rights = [
        allow(
            "secretsmanager:GetSecretValue", f"arn:*:secretsmanager:*:*:secret:daskstack/{title}/*"
        ),
        allow("logs:CreateLogStream logs:PutLogEvents", "arn:*:logs:*:*:log-group:/daskstack/*"),
        allow("autoscaling:TerminateInstanceInAutoScalingGroup", GROUPS),
        allow("ecr:GetAuthorizationToken", "*"),
        allow("ecr:BatchGetImage ecr:GetDownloadUrlForLayer", "arn:*:ecr:*:*:repository/daskstack"),
    ]
    rights.append(allow("s3:GetObject s3:ListBucket", "arn:*:s3:::*", Condition=PUBLIC))
    for bucket in buckets:
        actions = "s3:ListBucket s3:GetObject s3:PutObject s3:DeleteObject s3:AbortMultipartUpload"
        rights.append(allow(actions, [f"arn:*:s3:::{bucket}", f"arn:*:s3:::{bucket}/*"]))
    made = role(title, "ec2.amazonaws.com", [*rights, *more])
    aws.iam.InstanceProfile(title, name=made.name, role=made.name)
    return made


ours = {"Null": {"aws:ResourceTag/daskstack.cluster-id": "false"}}
indirect = {"Bool": {"aws:ViaAWSService": "true"}}
roles = {
    "worker": node_role("worker"),
    "scheduler": node_role(
        "scheduler",
        allow("autoscaling:SetDesiredCapacity autoscaling:LaunchInstances", GROUPS),
        allow("ec2:CreateFleet ec2:DescribeLaunchTemplateVersions", "*", Condition=indirect),
        allow("autoscaling:Describe* ec2:DescribeInstances", "*"),
    ),
    "deadline": role(
        "deadline",
        "scheduler.amazonaws.com",
        [
            allow("autoscaling:DeleteAutoScalingGroup", GROUPS),
            allow("ec2:TerminateInstances", "*", Condition=ours),
            allow("secretsmanager:DeleteSecret", "arn:*:secretsmanager:*:*:secret:daskstack/*"),
        ],
    ),
}

# The notebook may do what a deployer does, except in IAM. There it may only hand these roles on.
deployer = [each for file in POLICIES for each in json.loads(file.read_text())["Statement"]]
rights = [each for each in deployer if not each["Sid"].endswith(("OwnRoles", "PassRoles"))]
rights.append(allow("iam:PassRole", [f"arn:*:iam::*:role/dask-{title}" for title in roles]))
aws.iam.RolePolicy("notebook", role=config.require("notebook_role"), policy=document(rights))

pulumi.export("identity", {title: made.name for title, made in roles.items()})
