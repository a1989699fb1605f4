"""SkyPilot's list of Azure prices, which has a line for each size and region, and no zones."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from skystack.clouds import prices
from skystack.clouds.azure import hardware
from skystack.clouds.features import Prices
from skystack.clouds.machines import Machines
from skystack.clouds.prices import ARM, X86, Record, Row, Shape

# A "p" among the letters after the vCPU count means ARM, as does a Grace host.
IS_ARM = re.compile(r"Standard_[A-Z]+[\d-]+[a-z]*p|.*_GB\d{3}_")
# Every N size has GPUs, and NP and PB have FPGAs, even where the list names none.
HAS_ACCELERATOR = ("Standard_N", "Standard_PB")
# Azure refuses these unless the request and the image are for a confidential VM.
CONFIDENTIAL = re.compile(r"Standard_NCC|Standard_[DE]C\d+[a-z]*_v[5-9]")
GPU_IN_NAME = re.compile(r"_([A-Z]+\d+[A-Z]?)_v\d+$")
# The list calls the H100 NVL, which has 94 GB, an H100.
NVL = re.compile(r"Standard_NC\d+[a-z]*_H100_")
# The list gives each of these one MI25, of which they have a part.
PARTS = {"Standard_NV4as_v4": 0.125, "Standard_NV8as_v4": 0.25, "Standard_NV16as_v4": 0.5}


class AzurePrices(Prices):
    starter_table = Path(__file__).with_suffix(".csv")
    columns = prices.COLUMNS
    main_regions = ("eastus", "eastus2", "westus2", "westus3", "southcentralus", "westeurope", "northeurope")
    burstable_types = r"Standard_B\d.*"

    def convert(self, records: Iterable[Record]) -> Iterator[Row]:
        for record in records:
            if CONFIDENTIAL.match(record["InstanceType"]):
                continue
            shape = prices.shape_of(record, ARM if IS_ARM.match(record["InstanceType"]) else X86)
            if shape.gpu or not shape.instance_type.startswith(HAS_ACCELERATOR):
                yield prices.row_of(record, _corrected(shape))
            elif gpu := GPU_IN_NAME.search(shape.instance_type):
                yield prices.row_of(record, shape._replace(gpu=gpu[1]))

    def disk_price(self, machines: Machines) -> float:
        return hardware.disk_price(machines)


def _corrected(shape: Shape) -> Shape:
    if NVL.match(shape.instance_type):
        return shape._replace(gpu_memory=94.0)
    return shape._replace(gpu_count=PARTS[shape.instance_type]) if shape.instance_type in PARTS else shape
