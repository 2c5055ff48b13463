"""Who gets into a console, over real HTTP."""

import datetime
import http.client
import re
import ssl
from urllib.parse import urlencode, urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support import awaited, site, until

from legation.console.server import Console
from legation.console.site import site_console
from legation_envoy.policy.approvals import Approvals
from legation_envoy.policy.keys import Keys
from legation_shared.errors import ConfigError
from legation_shared.identity.home import Home

KEY = "ab" * 32


class Visitor:
    def __init__(self, url, tls=None):
        self.address, self.cookie, self._tls = urlsplit(url), "", tls

    def ask(self, path, form=None, **headers):
        where = "127.0.0.1", self.address.port
        link = (
            http.client.HTTPSConnection(*where, context=self._tls) if self._tls else http.client.HTTPConnection(*where)
        )
        usual = {"Host": self.address.netloc, "Cookie": self.cookie}
        usual["Content-Type"] = "application/x-www-form-urlencoded"
        link.request("GET" if form is None else "POST", path, form and urlencode(form), usual | headers)
        response = link.getresponse()
        response.text = response.read().decode()
        link.close()
        return response

    def enter(self):
        self.set_cookie = self.ask(f"/?{self.address.query}").headers["Set-Cookie"]
        self.cookie = self.set_cookie.partition(";")[0]
        self.secret = re.search(r'name="form_secret" value="(\w+)"', self.ask("/access").text)[1]
        return self


@pytest.fixture
def app(tmp_path):
    return site_console(Home(tmp_path), "oslo")


@pytest.fixture
def url(app):
    with Console(app) as console:
        yield console.url


def test_no_route_answers_without_the_token(app, url):
    assert url.startswith("http://127.0.0.1:")
    for rule in app.url_map.iter_rules():
        path, form = re.sub("<.*>", KEY, rule.rule), {"by": "x"} if "POST" in rule.methods else None
        for query in ("", "?token=", "?token=%C3%A9", f"?token={'0' * 48}"):
            response = Visitor(url).ask(path + query, form)
            assert response.status == 403 and "oslo" not in response.text


def test_the_cookie_of_another_console_does_not_count(tmp_path, url):
    with Console(site_console(Home(tmp_path), "oslo")) as other:
        visitor, theirs = Visitor(url).enter(), Visitor(other.url).enter()
    renamed = f"{visitor.cookie.partition('=')[0]}={theirs.cookie.partition('=')[2]}"
    assert [visitor.ask("/", Cookie=cookie).status for cookie in (visitor.cookie, renamed)] == [200, 403]


def test_a_change_needs_the_host_the_origin_and_the_secret(tmp_path, url):
    visitor, keys = Visitor(url).enter(), Keys(Home(tmp_path).site("oslo"))
    form = {"name": "alice", "key": KEY, "by": "Officer", "form_secret": visitor.secret}
    wrong = [{"Origin": origin} for origin in ("http://other.example", "null", "http://127.0.0.1:1")]
    wrong += [{"Host": host} for host in ("other.example", "127.0.0.1.other.example", "")]
    for headers in wrong:
        assert visitor.ask("/access/trust", form, **headers).status == 403
        assert visitor.ask("/", **headers).status == 403
    for secret in ("", "0" * 48):
        assert visitor.ask("/access/trust", form | {"form_secret": secret}).status == 403
    assert visitor.ask(f"/access/trust?{urlencode(form)}").status == 405
    assert visitor.ask("/access/trust", form | {"by": " "}).status == 400
    assert visitor.ask("/access/trust", form | {"by": "x" * 100_000}).status == 413
    assert not keys.known().pins
    assert visitor.ask("/access/trust", form, Origin=f"http://{visitor.address.netloc}").status == 303
    assert keys.known().pins == {"alice": [KEY]}


def test_every_answer_has_the_content_policy(url):
    visitor = Visitor(url).enter()
    assert "HttpOnly" in visitor.set_cookie and "SameSite" in visitor.set_cookie
    for response in [Visitor(url).ask("/"), *map(visitor.ask, ["/", "/nowhere", "/audit.csv", "/static/live.js"])]:
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_bad_queries_get_a_message(url):
    visitor = Visitor(url).enter()
    for path in ("/audit?time=2027-13-45", "/audit.csv?time=1.2.2027", "/audit?before=-1", "/?page=x"):
        response = visitor.ask(path)
        assert response.status == 400 and "expected" in response.text


def test_other_addresses_need_tls(app):
    for listen in ("0.0.0.0:0", "[::]:0", "console.example:0"):
        with pytest.raises(ConfigError, match="needs TLS"):
            Console(app, listen)


def test_under_tls_it_answers_to_the_certificates_names(app, tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=console")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("console.example")]), critical=False)
    pem, path = serialization.Encoding.PEM, tmp_path / "console.pem"
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    with pytest.raises(ConfigError, match="Expected a certificate and its key"):
        Console(app, certificate=path)
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "console.key").write_bytes(private)
    tls = ssl.create_default_context(cafile=path)
    tls.check_hostname = False
    with Console(app, certificate=path, key=tmp_path / "console.key") as console:
        assert console.url.startswith("https://console.example:")
        visitor = Visitor(console.url, tls).enter()
        assert "Secure" in visitor.set_cookie
        assert visitor.ask("/", Origin=f"https://{visitor.address.netloc}").status == 200
        assert visitor.ask("/", Host="localhost").status == 403


def test_an_approval_is_for_the_digest_on_screen(cluster):
    cluster.director()
    cluster.envoy("oslo", site(access={}))
    fed, home = cluster.federation(), Home(cluster.folder / "hq")
    first = fed.submit(lambda site, w, lr: w, {}, 1, name="study", params={"lr": 1})
    seen = until(lambda: awaited(first))
    with Console(site_console(home, "oslo")) as console:
        visitor = Visitor(console.url).enter()
        [digest] = re.findall(rf"/requests/({seen}\w*)", visitor.ask("/").text)
        assert 'value="999"' not in visitor.ask(f"/requests/{digest}?rounds=999").text
        twin = fed.submit(lambda site, w, lr: w, {}, 1, name="twin", params={"lr": 1})
        assert awaited(twin) == seen and "also holds for" in visitor.ask(f"/requests/{digest}").text
        twin.cancel()
        first.cancel()
        first.delete()
        second = fed.submit(lambda site, w, lr: w, {}, 1, name="study", params={"lr": 2})
        assert awaited(second) != seen
        form = {"by": "Officer", "form_secret": visitor.secret}
        assert visitor.ask(f"/requests/{digest}/approve", form).status == 404
        assert visitor.ask(f"/requests/{awaited(second)[:32]}/approve", form).status == 404
    assert not Approvals(home.site("oslo")).decided()
