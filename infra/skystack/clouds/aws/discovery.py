"""Finds an owner's clusters in every region of the account, by their tags alone."""

from dataclasses import replace

from skystack.clouds import cluster_tags
from skystack.clouds.aws import disk_image, errors, identity, instances, leftovers, tags
from skystack.clouds.aws.api import AwsError, Service
from skystack.clouds.model import ClusterRef, Inventory, Placement
from skystack.errors import CloudError
from skystack.system.parallel import in_parallel


def take(owner: str, only: str | None) -> Inventory:
    account = identity.identify().account
    regions = [only] if only else [item["RegionName"] for item in Service("ec2").listing("describe_regions", "Regions")]
    census = Inventory([], [])

    def read(region: str, found: dict[str, str]) -> ClusterRef | None:
        cluster = cluster_tags.read(found, "aws", account, Placement(region, None))
        return cluster if cluster and cluster.owner == owner and region in regions else None

    def search(region: str) -> None:
        try:
            census.clusters.extend(filter(None, (read(region, found) for found in _in_region(region, owner))))
            imaged = filter(None, (read(region, found) for found in _on_images(region, owner)))
            census.clusters.extend(replace(cluster, services=(tags.IMAGES_IN + region,)) for cluster in imaged)
            with_efa = filter(None, (read(region, found) for found in _of_efa(region, owner)))
            census.clusters.extend(replace(cluster, services=(tags.EFA,)) for cluster in with_efa)
        except CloudError as error:
            # A region that the organisation has shut holds nothing of skystack's.
            if only or errors.BY_ORGANISATION not in str(error):
                census.failures.append(str(error))

    in_parallel(search, regions)
    try:
        identities = filter(None, (read(found.get(tags.REGION, ""), found) for found in _in_iam()))
        census.clusters.extend(replace(cluster, services=(tags.IAM,)) for cluster in identities)
    except CloudError as error:
        census.failures.append(str(error))
    return census


def _in_region(region: str, owner: str) -> list[dict[str, str]]:
    ec2, wanted = Service("ec2", region), tags.filters({f"tag:{cluster_tags.OWNER}": owner})
    items = instances.listed(region, wanted)
    for kind in leftovers.KINDS:
        items += kind.listed(ec2, wanted)
    return [tags.carried(item) for item in items]


def _on_images(region: str, owner: str) -> list[dict[str, str]]:
    try:
        images, snapshots = disk_image.listed(region, tags.filters({f"tag:{cluster_tags.OWNER}": owner}))
    except AwsError as error:
        # Who may not list them gets no clone either.
        if error.code == "UnauthorizedOperation":
            return []
        raise
    return [tags.carried(item) for item in (*images, *snapshots)]


def _of_efa(region: str, owner: str) -> list[dict[str, str]]:
    ec2, wanted = Service("ec2", region), tags.filters({f"tag:{cluster_tags.OWNER}": owner})
    try:
        return [tags.carried(item) for kind in leftovers.OF_EFA for item in kind.listed(ec2, wanted)]
    except AwsError as error:
        # Who may not list them is refused `network_tier: best` too.
        if error.code == "UnauthorizedOperation":
            return []
        raise


def _in_iam() -> list[dict[str, str]]:
    iam, found = Service("iam"), []
    for noun, field in ("role", "Role"), ("instance_profile", "InstanceProfile"):
        try:
            items = iam.listing(f"list_{noun}s", f"{field}s", PathPrefix=tags.IAM_ROOT)
        except AwsError as error:
            # Who may not list roles gets no role of a cluster's own either.
            if error.code == "AccessDenied":
                return []
            raise
        # A listing has no tags.
        for name in (item[f"{field}Name"] for item in items):
            try:
                found.append(tags.carried(iam.call(f"get_{noun}", **{f"{field}Name": name})[field]))
            except AwsError as error:
                # PowerUserAccess may list roles, and neither read nor make one.
                if error.code not in ("NoSuchEntity", "AccessDenied"):
                    raise
    return found
