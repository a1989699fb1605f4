"""What is free, on the clouds that have a fixed number of GPUs."""

from skystack.catalog import accelerators
from skystack.clouds import config, registry
from skystack.clouds.model import Placement, Stock
from skystack.errors import CloudError, OtherAccountError
from skystack.system.reporting import SILENT, Reporter
from skystack.task import reader
from skystack.task.overrides import Overrides


def free_gpus(name: str | None = None, *, infra: str | None = None, reporter: Reporter = SILENT) -> list[Stock] | None:
    """Asks the clouds that are set up. `name` and `infra` are written as in a task.

    None if no such cloud was asked. Raises CloudError only for a cloud that `infra` names.
    """
    given = {key: value for key, value in {"gpus": name, "infra": infra}.items() if value}
    asked = reader.from_command(None, Overrides(given, {}, {}), registry.names).resources[0]
    answers = []
    for cloud in filter(registry.has, [asked.cloud] if asked.cloud else config.allowed_clouds()):
        try:
            answers.append(registry.load(cloud).stock(Placement(asked.region, asked.zone)))
        except CloudError as error:
            if asked.cloud:
                raise
            # That the user has no credentials for a cloud is no news.
            if not isinstance(error, OtherAccountError):
                reporter.warn(f"What is free on {cloud} is unknown: {error}")
    if all(answer is None for answer in answers):
        return None
    wanted = asked.accelerator
    found = (stock for answer in answers for stock in answer or ())
    return [stock for stock in found if not wanted or accelerators.may_mean(wanted.name, stock.accelerator)]
