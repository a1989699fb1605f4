"""SkyPilot's list of EC2 prices, which has a line for each type and zone id."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from skystack.clouds import prices
from skystack.clouds.aws.hardware import Disk
from skystack.clouds.features import Prices
from skystack.clouds.machines import Machines, Offer
from skystack.clouds.prices import ARM, X86, Record, Row

# The list gives the first architecture that a type can boot, and those that boot i386 boot x86_64 too.
ARCHES = {"i386": X86, X86: X86, ARM: ARM}


class AwsPrices(Prices):
    starter_table = Path(__file__).with_suffix(".csv")
    columns = (*prices.COLUMNS, "AvailabilityZone", "Arch")
    main_regions = ("us-east-1", "us-east-2", "us-west-2", "eu-west-1", "eu-central-1", "ap-northeast-1")
    burstable_types = r"t\d\w*\..*"

    def convert(self, records: Iterable[Record]) -> Iterator[Row]:
        for record in records:
            # A type without a zone cannot be launched there, and a Mac needs a dedicated host.
            if record["AvailabilityZone"] and not record["InstanceType"].startswith("mac"):
                shape = prices.shape_of(record, ARCHES.get(record["Arch"]))
                # EC2's own name for the RTXPRO6000 is "RTX PRO Server 6000".
                gpu = shape.gpu and shape.gpu.replace(" Server ", "").replace(" ", "")
                yield prices.row_of(record, shape._replace(gpu=gpu))

    def is_zone_name(self, region: str, zone: str) -> bool:
        return bool(re.fullmatch(re.escape(region) + "[a-z]", zone))

    def disk_price(self, machines: Machines) -> float:
        return Disk.of(machines).price

    def reserved(self, offers: Sequence[Offer], count: int) -> Collection[Offer]:
        from skystack.clouds.aws import reservations

        return reservations.covered(offers, count)
