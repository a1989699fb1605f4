"""Prints prices, the dates of the price lists, and the offers of a dry run."""

import json
import time
from collections.abc import Iterable, Sequence

import click

import skystack
from skystack.cli.console import show_table
from skystack.system import durations

OFFERS_SHOWN = 10
KINDS = {"starter": "a small starter table", "imported": "imported"}


def money(price: float | None) -> str | None:
    """Formats a price, with a third decimal below $10, where cents do not tell machines apart."""
    return None if price is None else f"{price:.3f}" if 0 < price < 10 else f"{price:.2f}"


def number(value: float | None) -> str | None:
    return None if value is None else f"{value:g}"


def show_price_dates(lists: Sequence["skystack.PriceList"]) -> None:
    clouds: dict[str, list[str]] = {}
    for prices in lists:
        day = time.strftime("%Y-%m-%d", time.gmtime(prices.as_of))
        text = f"{KINDS.get(prices.kind, prices.path)}, as of {day} ({durations.rough(time.time() - prices.as_of)} old)"
        clouds.setdefault(text, []).append(prices.cloud)
    for text, names in clouds.items():
        click.echo(f"Prices of {', '.join(names)}: {text}.")
    if any(prices.kind == "starter" for prices in lists):
        click.echo("`skystack catalog update` fetches all types and regions, and spot prices.")


def show_offers(offers: Sequence["skystack.Offer"], as_json: bool) -> None:
    lists = _price_lists(dict.fromkeys(offer.cloud for offer in offers))
    if as_json:
        # One offer a line: with an indent, the json module takes longer than all the rest.
        text = json.dumps({"offers": list(map(vars, offers)), "prices": list(map(vars, lists))})
        click.echo(text.replace('{"cloud": ', '\n  {"cloud": '))
        return
    groups: dict[tuple[object, ...], list[skystack.Offer]] = {}
    for o in offers:
        groups.setdefault((o.cloud, o.region, o.instance_type, o.accelerator, o.use_spot, o.price), []).append(o)
    rows = [_row(group) for group in list(groups.values())[:OFFERS_SHOWN]]
    show_table("CLOUD REGION ZONES INSTANCE VCPUS MEMORY GPUS $/HOUR", rows)
    if len(groups) > OFFERS_SHOWN:
        click.echo(f"And {len(groups) - OFFERS_SHOWN} more. --json lists them all, zone by zone.")
    show_price_dates(lists)


def _price_lists(clouds: Iterable[str]) -> list["skystack.PriceList"]:
    from skystack.clouds import registry

    listed = [cloud for cloud in clouds if registry.load(cloud).traits.uses_catalog]
    return skystack.price_lists(*listed) if listed else []


def _row(group: Sequence["skystack.Offer"]) -> tuple[object, ...]:
    offer = group[0]
    zones = offer.zone if len(group) == 1 else f"{len(group)} zones"
    memory = offer.memory and f"{offer.memory:g} GB"
    price = f"{money(offer.price)}{' spot' if offer.use_spot else ''}"
    return offer.cloud, offer.region, zones, offer.instance_type, number(offer.cpus), memory, offer.accelerator, price
