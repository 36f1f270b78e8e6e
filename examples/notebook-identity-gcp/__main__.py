"""An administrator runs this once for a project. docs/team.md has the steps."""

from pathlib import Path

import pulumi
import pulumi_gcp as gcp
import yaml

config = pulumi.Config()
project = config.require("project")
notebook = config.require("notebook")  # Such as serviceAccount:EMAIL, or group:EMAIL.
buckets = config.get_object("buckets", [])  # Those that nodes may read and write.
DEPLOYER_ROLE = Path(__file__).parents[2] / "docs/gcp-deployer-role.yaml"

options = pulumi.ResourceOptions(provider=gcp.Provider("project", project=project))


def custom_role(title, permissions):
    return gcp.projects.IAMCustomRole(
        title, role_id=f"dask_{title}", title=f"Dask {title}", permissions=permissions, opts=options
    ).name


def grant(title, member, role, where=None):
    condition = where and {"title": title, "expression": where}
    gcp.projects.IAMMember(
        title, project=project, member=member, role=role, condition=condition, opts=options
    )


accounts = {
    title: gcp.serviceaccount.Account(title, account_id=f"dask-{title}", opts=options)
    for title in ("scheduler", "worker", "deadline")
}
members = {title: account.member for title, account in accounts.items()}

for title in ("scheduler", "worker"):
    grant(f"{title}-logs", members[title], "roles/logging.logWriter")
    grant(f"{title}-images", members[title], "roles/artifactregistry.reader")
    own_secrets = f'resource.name.extract("/secrets/daskstack-{title}-{{id}}") != ""'
    grant(f"{title}-secrets", members[title], "roles/secretmanager.secretAccessor", own_secrets)
    for bucket in buckets:
        gcp.storage.BucketIAMMember(
            f"{title}-{bucket}",
            bucket=bucket,
            member=members[title],
            role="roles/storage.objectUser",
            opts=options,
        )

verbs = ("get", "list", "update")
pool = custom_role("pool", [f"compute.instanceGroupManagers.{verb}" for verb in verbs])
ending = custom_role("ending", ["compute.instances.delete", "compute.instances.get"])
for title in ("scheduler", "deadline"):
    grant(f"{title}-pool", members[title], pool)
    ours = 'resource.name.extract("/instances/daskstack-{rest}") != ""'
    grant(f"{title}-ending", members[title], ending, ours)

# The notebook may do what a deployer does, except in IAM. There it may only act as these accounts.
deployer = yaml.safe_load(DEPLOYER_ROLE.read_text())["includedPermissions"]
rights = [each for each in deployer if not each.startswith("iam.") and "IamPolicy" not in each]
on_any = ("secretmanager.secrets.create", "secretmanager.secrets.list")
on_ours = [each for each in rights if each.startswith("secretmanager.") and each not in on_any]
grant("notebook", notebook, custom_role("notebook", [x for x in rights if x not in on_ours]))
our_secrets = 'resource.name.extract("/secrets/daskstack-{rest}") != ""'
grant("notebook-secrets", notebook, custom_role("secrets", on_ours), our_secrets)
for title, account in accounts.items():
    gcp.serviceaccount.IAMMember(
        title,
        service_account_id=account.name,
        member=notebook,
        role="roles/iam.serviceAccountUser",
        opts=options,
    )

pulumi.export("identity", {title: account.account_id for title, account in accounts.items()})
