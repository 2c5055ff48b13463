"""The commands that show a party's key, and with which a site's operator pins one."""

import click

from legation.cli.common import by_option, say, site_folder, site_option
from legation_shared.text import Grid


@click.command()
@click.option("-n", "--name", help="A site in this home. Without it, the home's user, or its only site.")
def whoami(name: str | None) -> None:
    """Print your name and key, for a site's operator to compare or trust."""
    from legation_shared.errors import NotFound
    from legation_shared.identity import certificates
    from legation_shared.identity.home import Home, Identity

    home = Home()
    if name is None and not home.user_file.exists() and not (home.path / "sites").exists():
        raise NotFound(f"{home.path} holds no user and no site. Check LEGATION_HOME, or join with an invitation.")
    is_user = name is None and home.user_file.exists()
    identity = Identity.load(home.user_file if is_user else site_folder(name) / "identity.json")
    say(f"{identity.role} {identity.name} {certificates.key_id(certificates.public_half(identity.key))}")


@click.command()
@site_option
@click.argument("party", metavar="[NAME", required=False)
@click.argument("key", metavar="KEY]", required=False)
@click.option("--remove", is_flag=True, help="Stop trusting that key.")
@by_option
def trust(name: str | None, party: str | None, key: str | None, remove: bool, by: str) -> None:
    """Pin the KEY that `legation whoami` prints for a user or site. Without arguments, list the pinned keys."""
    from legation_envoy.policy.keys import Keys
    from legation_shared.identity.home import Home

    if party is None:
        pins = Keys(site_folder(name)).known().pins
        rows = [(who, each) for who in sorted(pins) for each in pins[who] or ["none; the next must be trusted first"]]
        say(Grid(("name", "key"), rows).text() if rows else "No key is pinned yet.")
    elif key is None:
        raise click.UsageError(f'The key is missing. Ask "{party}" what `legation whoami` prints.')
    elif remove:
        Keys(site_folder(name)).distrust(party, key, by)
        say(f'That key is no longer trusted for "{party}".')
    else:
        home = Home()
        expects_sites = home.director.exists() or not (home.path / "sites").exists()
        folder = home.site(name) if name and expects_sites else site_folder(name)
        if not folder.exists():
            say(f'No envoy named "{name}" has run in this home. The key will hold for it when it does.')
        others = Keys(folder).trust(party, key, by)
        say(f'Trusted that key for "{party}".')
        for other in others:
            say(f"This one is trusted too. To end that: legation envoy trust -n {folder.name} --remove {party} {other}")
