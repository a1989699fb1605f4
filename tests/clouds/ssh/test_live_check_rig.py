"""`check --live` in an SSH pool, which has no lifetime and so is not in the contract suite."""

from support.live_check import check_live, left_behind, skipped
from support.pool import Pool, claims, files


def test_the_live_check_passes_and_leaves_the_host_as_it_was(user, aws):
    (host,) = Pool(user, aws).hosts
    before = files(host)
    results, report = check_live(user, "ssh/lab")
    assert skipped(results) == {"gpu", "bucket", "autostop", "autostop --down"}
    assert (files(host), claims(host), left_behind(user)) == (before, [], [])
    assert host.address not in report
