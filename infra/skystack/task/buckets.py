"""Where a bucket is, as task files write it."""

import re
from dataclasses import dataclass

# A store's URLs. Azure's are those of its web service.
SCHEMES = {
    "s3": "s3", "gcs": "gs", "r2": "r2", "nebius": "nebius", "coreweave": "cw", "vastdata": "vastdata", "oci": "oci",
    "ibm": "cos",
}  # fmt: skip
STORES = (*SCHEMES, "azure")
# Old buckets have capitals and underscores. Nothing here means anything in a policy or an address.
NAME = re.compile(r"[A-Za-z0-9][\w.-]{1,220}[A-Za-z0-9]", re.ASCII)
NEW_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{1,61}[a-z0-9]")
ACCOUNT = re.compile(r"[a-z0-9]{3,24}")
_AZURE_URL = re.compile(rf"https://({ACCOUNT.pattern})\.blob\.core\.windows\.net/([^/]*)(.*)", re.DOTALL)
# These two name a region as well, which their endpoint says anyway.
_SCHEME_URL = re.compile(r"(?:cos://[\w-]+/|\w+://)([^/@]*)(?:@[\w-]+)?(|/.*)", re.DOTALL)


@dataclass(frozen=True)
class Address:
    """Of a whole bucket."""

    store: str
    name: str
    # Only on Azure: the storage account.
    account: str | None = None

    def __str__(self) -> str:
        if self.store == "azure":
            return f"https://{self.account or 'ACCOUNT'}.blob.core.windows.net/{self.name}"
        return f"{SCHEMES[self.store]}://{'any/' * (self.store == 'ibm')}{self.name}"


def split_url(url: str) -> tuple[Address, str] | None:
    """The bucket, and the path within it. None if no store has such URLs."""
    if found := _AZURE_URL.fullmatch(url):
        return Address("azure", found[2], found[1]), found[3].strip("/")
    scheme = url.partition("://")[0].lower()
    store = next((store for store in SCHEMES if SCHEMES[store] == scheme), None)
    if store and (found := _SCHEME_URL.fullmatch(scheme + url[len(scheme) :])):
        return Address(store, found[1]), found[2].strip("/")
    return None
