"""What `legation demo --console` does."""

import importlib
import shutil
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

from legation import Federation, LocalFederation, administration
from legation.demo import model
from legation.demo.run import ROUNDS, SITES, site_configs
from legation_envoy.policy.approvals import Approvals
from legation_envoy.policy.decisions import Widening
from legation_envoy.policy.review import Review
from legation_envoy.sandbox.bubblewrap import find_problem
from legation_shared.errors import Unavailable
from legation_shared.extras import needing
from legation_shared.files import private_folder
from legation_shared.identity.home import Home
from legation_shared.processes import wait_until_stopped
from legation_shared.retrying import persist
from legation_shared.wire.enrolment import enrol, read_invitation

with needing("console"):
    from legation.console import research, site
    from legation.console.server import Console

SITE = SITES[1]
_PATIENCE = 60  # seconds


def run_consoles() -> None:
    print("Starting a director and three envoys, and training two models...", flush=True)
    with LocalFederation(site_configs(), sandbox=not find_problem()) as fed:
        code = _as_own_module(fed.home / "notebook")
        submit = partial(fed.submit, code.train, code.untrained(), ROUNDS, validate=code.validate, seed=0)
        submit(name="one-epoch")
        submit(name="three-epochs", params={"epochs": 3})
        _submit_as_guest(fed, code)
        with (
            Federation(fed.home, connect_timeout=research.PATIENCE) as admin,
            Console(site.site_console(Home(fed.home), SITE)) as operator,
            Console(research.research_console(admin)) as researcher,
        ):
            print(f'\nThe operator of site "{SITE}", where a request waits:\n  {operator.url}')
            print(f"The researcher and admin:\n  {researcher.url}\n\nCtrl-C stops it all.", flush=True)
            wait_until_stopped()


def _as_own_module(folder: Path) -> ModuleType:
    """The demo's model as a researcher's file. That travels as source, where an installed package is only named."""
    shutil.copy(model.__file__, private_folder(folder) / "digits_model.py")
    sys.path.append(str(folder))
    return importlib.import_module("digits_model")


def _submit_as_guest(fed: LocalFederation, code: ModuleType) -> None:
    """Leaves a request that waits at one site. The federation's owner needs no approval, so another user makes it."""
    path, home = fed.home / "guest.invitation", Home(fed.home / "guest")
    administration.invite(fed._connection.director, "user", "guest", 1, path)
    invitation = read_invitation(path)
    enrol(home, invitation, invitation.who, administration.PATIENCE)
    with Federation(home.path) as guest:
        submit = partial(guest.submit, code.train, code.untrained(), ROUNDS, validate=code.validate)
        submit(name="digits-study", purpose="Teach a model to read handwritten digits")
    for name in SITES:
        folder = Home(fed.home).site(name)
        digest = persist(partial(_waiting_at, folder), _PATIENCE)
        if name != SITE:
            Approvals(folder).approve(digest, Widening(), "the demo")


def _waiting_at(folder: Path) -> str:
    for found in Review(folder).requests():
        if not isinstance(found, Exception):
            return found[0].digest
    raise Unavailable(f'The request has not reached site "{folder.name}".')
