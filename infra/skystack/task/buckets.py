"""The address of a bucket, and the URLs by which task files name one."""

import re
from dataclasses import dataclass

# The URL scheme of each store. Azure has none, and uses the addresses of its web service.
SCHEMES = {
    "s3": "s3", "gcs": "gs", "r2": "r2", "nebius": "nebius", "coreweave": "cw", "vastdata": "vastdata", "oci": "oci",
    "ibm": "cos",
}  # fmt: skip
STORES = (*SCHEMES, "azure")
# Old buckets have capitals and underscores. None of these characters is special in a policy or a URL.
NAME = re.compile(r"[A-Za-z0-9][\w.-]{1,220}[A-Za-z0-9]", re.ASCII)
NEW_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{1,61}[a-z0-9]")
ACCOUNT = re.compile(r"[a-z0-9]{3,24}")
_AZURE_URL = re.compile(rf"https://({ACCOUNT.pattern})\.blob\.core\.windows\.net/([^/]*)(.*)", re.DOTALL)
# IBM's and OCI's URLs also name a region. It is dropped, since their endpoint gives it anyway.
_SCHEME_URL = re.compile(r"(?:cos://[\w-]+/|\w+://)([^/@]*)(?:@[\w-]+)?(|/.*)", re.DOTALL)


@dataclass(frozen=True)
class Address:
    """The address of a whole bucket."""

    store: str
    name: str
    # Only on Azure: the storage account.
    account: str | None = None

    def __str__(self) -> str:
        if self.store == "azure":
            return f"https://{self.account or 'ACCOUNT'}.blob.core.windows.net/{self.name}"
        region = "any/" if self.store == "ibm" else ""
        return f"{SCHEMES[self.store]}://{region}{self.name}"


def split_url(url: str) -> tuple[Address, str] | None:
    """Returns the bucket and the path within it, or None if no store has such URLs."""
    if found := _AZURE_URL.fullmatch(url):
        return Address("azure", found[2], found[1]), found[3].strip("/")
    scheme = url.partition("://")[0].lower()
    store = next((store for store in SCHEMES if SCHEMES[store] == scheme), None)
    if store and (found := _SCHEME_URL.fullmatch(scheme + url[len(scheme) :])):
        return Address(store, found[1]), found[2].strip("/")
    return None
