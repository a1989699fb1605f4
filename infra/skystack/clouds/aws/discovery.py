"""Finds an owner's clusters in every region of the account, by their tags alone."""

from collections.abc import Iterator

from skystack.clouds import cluster_tags
from skystack.clouds.aws import disk_image, errors, identity, instances, leftovers, tags
from skystack.clouds.aws.api import AwsError, Json, Service
from skystack.clouds.common.discovery import ClusterSearch
from skystack.clouds.common.errors import ignore
from skystack.clouds.model import Inventory
from skystack.system.parallel import in_parallel


def find_clusters(owner: str, only: str | None) -> Inventory:
    account = identity.identify().account
    regions = [only] if only else [item["RegionName"] for item in Service("ec2").listing("describe_regions", "Regions")]
    search = ClusterSearch("aws", account, owner, regions)

    def search_region(region: str) -> None:
        with search.recording_failure():
            try:
                _search_region(search, region)
            except AwsError as error:
                # A region that the organisation has closed holds nothing of skystack's.
                if only or errors.BY_ORGANISATION not in str(error):
                    raise

    in_parallel(search_region, regions)
    # A caller who may not list roles gets no role for a cluster either.
    with search.recording_failure(), ignore("AccessDenied"):
        for found in map(tags.of_resource, list(_roles_and_profiles())):
            search.add(found, found.get(cluster_tags.REGION), tags.IAM)
    return search.inventory


def _search_region(search: ClusterSearch, region: str) -> None:
    ec2, owned = Service("ec2", region), tags.filters({f"tag:{cluster_tags.OWNER}": search.owner})

    def add(items: list[Json], *services: str) -> None:
        for item in items:
            search.add(tags.of_resource(item), region, *services)

    add(instances.listed(region, owned) + [item for kind in leftovers.KINDS for item in kind.listed(ec2, owned)])
    # A caller who may not list these is refused a cloned disk, or `network_tier: best`, too.
    with ignore("UnauthorizedOperation"):
        images, snapshots = disk_image.listed(region, owned)
        add(images + snapshots, tags.IMAGES_IN + region)
    with ignore("UnauthorizedOperation"):
        add([item for kind in leftovers.EFA_KINDS for item in kind.listed(ec2, owned)], tags.EFA)


def _roles_and_profiles() -> Iterator[Json]:
    iam = Service("iam")
    for noun, field in ("role", "Role"), ("instance_profile", "InstanceProfile"):
        for item in iam.listing(f"list_{noun}s", f"{field}s", PathPrefix=tags.IAM_ROOT):
            # A listing has no tags. PowerUserAccess may list roles, but neither read nor make one.
            with ignore("NoSuchEntity", "AccessDenied"):
                yield iam.call(f"get_{noun}", **{f"{field}Name": item[f"{field}Name"]})[field]
