"""Invitations, certificates and who may make which call."""

import grpc
import numpy as np
import pytest
from support import Cluster, site, until

import legation
from legation_protos.v1 import data_pb2
from legation_shared.identity.home import Identity
from legation_shared.identity.principal import DIRECTOR, Principal
from legation_shared.streams.sites import decode_part
from legation_shared.wire import rpc
from legation_shared.wire.director_client import DIRECTOR_SERVICE, EXPERIMENT_SERVICE, RELAY_SERVICE
from legation_shared.wire.surveys import DATA_SERVICE


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("world"))
    cluster.director()
    cluster.envoy("oslo", site(access={"stream": ["alice"]}), "--invite", cluster.invite("site", "oslo"), home="oslo")
    cluster.alice, cluster.bob = cluster.user("alice"), cluster.user("bob")
    files = {
        "admin": "hq/user.json",
        "alice": "alice/user.json",
        "bob": "bob/user.json",
        "site": "oslo/sites/oslo/identity.json",
        "home": "hq/director/home-invitation.json",
        "invitation": cluster.invite("user", "carol"),
    }
    cluster.identities = {role: Identity.load(cluster.folder / path) for role, path in files.items()}
    cluster.oslo = cluster.alice._connection.sites()[0].address
    yield cluster
    cluster.close()


def outcome(identity, address, peer, method, *messages):
    """The first reply to raw messages, or the error."""
    with rpc.dial(identity, address, peer) as channel:
        stub = getattr(channel, rpc.call_kind(method))(f"/{method.containing_service.full_name}/{method.name}")
        request = iter(messages) if method.client_streaming else b"".join(messages)
        try:
            reply = stub(request, metadata=[(rpc.PROTOCOL_KEY, rpc.PROTOCOL_VERSION)], timeout=10)
            return next(reply, None) if method.server_streaming else reply
        except grpc.RpcError as error:
            return rpc.translate(error, "The peer")


USERS = {"admin", "alice", "bob"}
ALLOWED = {
    "Invite": {"admin"},
    "Enrol": {"invitation", "home"},
    "ListSites": USERS,
    "Retire": {"admin"},
    "Attach": {"site"},
    **dict.fromkeys(["Submit", "Get", "List", "Cancel", "Delete", "Fetch"], USERS),
    **dict.fromkeys(["Resume", "Share", "Call", "Lacking", "Upload"], USERS),
    **{name: {"site"} for name in ("Work", "Download", "Combined", "Fates", "Release")},
    "Renew": {*USERS, "site"},
    "Check": {*USERS, "site"},
    "Revoke": {"admin"},
    "Tunnel": USERS,
    "Answer": {"site"},
    "Describe": {"alice"},
    "Read": {"alice"},
}


@pytest.mark.parametrize(
    "method",
    [*DIRECTOR_SERVICE.methods, *EXPERIMENT_SERVICE.methods, *RELAY_SERVICE.methods, *DATA_SERVICE.methods],
    ids=lambda method: method.name,
)
def test_every_call_against_every_role(world, method):
    at_site = method.containing_service is DATA_SERVICE
    target = (world.oslo, Principal("site", "oslo")) if at_site else (world.address, DIRECTOR)
    results = {role: outcome(identity, *target, method) for role, identity in world.identities.items()}
    assert {role for role in results if not isinstance(results[role], legation.AccessDenied)} == ALLOWED[method.name]
    assert not any("Unexpected" in str(result) for result in results.values())


def test_a_refusal_gives_the_line_to_add(world):
    assert len(world.alice.dataset()) == 100
    with pytest.raises(legation.AccessDenied, match=r"access: \{stream: \[bob\]\}"):
        world.bob.dataset()


def test_a_server_must_hold_the_name_dialled(world):
    describe = DATA_SERVICE.methods_by_name["Describe"]
    for peer in (Principal("site", "lima"), DIRECTOR):
        assert isinstance(outcome(world.identities["alice"], world.oslo, peer, describe), legation.Unavailable)


def test_no_call_without_a_certificate(world):
    credentials = grpc.ssl_channel_credentials(world.identities["alice"].ca.encode())
    options = [("grpc.ssl_target_name_override", DIRECTOR.tls_name), ("grpc.enable_http_proxy", 0)]
    for channel in (
        grpc.secure_channel(world.address, credentials, options),
        grpc.insecure_channel(world.address, options),
    ):
        with channel, pytest.raises(grpc.RpcError) as raised:
            channel.unary_unary("/legation.v1.Director/ListSites")(b"", timeout=5)
        assert raised.value.code() == grpc.StatusCode.UNAVAILABLE


def test_malformed_requests_leave_the_envoy_up(world):
    fingerprint = world.alice.dataset()._source._endpoints[0].survey.fingerprint

    def read(message):
        method = DATA_SERVICE.methods_by_name["Read"]
        reply = outcome(world.identities["alice"], world.oslo, Principal("site", "oslo"), method, message)
        if isinstance(reply, Exception):
            raise reply
        return decode_part(reply)

    def request(indices):
        return data_pb2.ReadRequest(dataset="train", fingerprint=fingerprint, indices=indices).SerializeToString()

    for message in (b"\xff\xff\xff", request(b"abc"), request(b""), request(bytes(8 * (2**18 + 1)))):
        with pytest.raises(legation.InvalidArgument):
            read(message)
    with pytest.raises(legation.OutOfRange):
        read(request(np.array([-1]).tobytes()))
    assert read(request(np.array([7]).tobytes())).rows[1] == [7]


def test_an_invitation_works_once_and_expires(world):
    invitation = world.invite("user", "dave")
    world.run("join", invitation, home="dave")
    assert "already been used" in world.run("join", invitation, home="mallory", ok=False)
    brief = world.invite("user", "erin", "--valid-hours", "0.00001")
    until(lambda: "expired" in world.run("join", brief, home="erin", ok=False))
    assert "not a user" in world.run("join", world.invite("site", "rome"), home="erin", ok=False)
    stolen = world.envoy("lima", site(), "--invite", world.invite("site", "pune"), home="lima", wait=False)
    assert 'invites site "pune"' in stolen.refusal()


def test_files_are_private(world):
    paths = [path for home in ("hq", "oslo", "alice") for path in (world.folder / home).rglob("*")]
    assert len(paths) > 8
    assert [path for path in [*paths, *world.folder.glob("invitation-*")] if path.stat().st_mode & 0o077] == []
