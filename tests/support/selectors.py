"""Device selectors with known results. The live tests hold the real programs to the same."""

from tests.support import claims as c

ATTRIBUTES = {"model": "H100", "address": "10.1.2.3", "slots": 7}
_MODEL, _ADDRESS, _SLOTS = map(c.attribute, ATTRIBUTES)

#: Each is true of a device with those attributes.
TRUTHS = [
    # Patterns
    f'{_MODEL}.find("[0-9]+") == "100" && {_MODEL}.find("x") == ""',
    '"a1 b22".findAll("([a-z])([0-9]+)") == ["a1", "b22"] && "a1b2".findAll("[0-9]", 1) == ["1"]',
    '"baaac".findAll("a*") == ["", "aaa", ""]',
    '"ab".findAll(".", 0) == [] && "ab".findAll(".", -2) == ["a", "b"]',
    r'"é1".find("\\pL") == "é" && "a.b".find(r"\Q.\E[[:alpha:]]") == ".b" && "\ue000".find(".") == "\ue000"',
    # Lists
    f"[1, 7, 7].indexOf({_SLOTS}) == 1 && [1, 7, 7].lastIndexOf(7) == 2 && [1].indexOf(2) == -1",
    '[["a"], ["b"]].indexOf(["b"]) == 1 && [quantity("1Ki")].indexOf(quantity("1024")) == 0',
    "[dyn(true), dyn(1)].indexOf(1) == 1 && [1u, 2u].indexOf(2u) == 1",
    '"héllo".indexOf("l") == 2 && "hello".lastIndexOf("l") == 3 && "hello".indexOf("l", 3) == 3',
    '"ab".indexOf("") == 0 && "ab".lastIndexOf("") == 2 && "ab".indexOf("c") == -1',
    "[2u, 1u].min() + 1u == 2u && [1.5, 0.5].min() == 0.5 && [1u, 2u].sum() + 1u == 4u",
    '[timestamp("2020-01-01T00:00:00Z"), timestamp("2021-01-01T00:00:00Z")].max().getFullYear() == 2021',
    '[duration("1s"), duration("2s")].sum() == duration("3s") && [0.5, 1.0].sum() == 1.5',
    "[1, 2].isSorted() && ![2u, 1u].isSorted() && [1, 2].first().value() == 1",
    # Comprehensions
    "[1, 2].exists_one(i, v, v == 2) && [1, 2].existsOne(i, v, i == 0) && [1, 2].exists_one(v, v > 1)",
    '{"a": 1, "b": 2}.transformMap(k, v, v * 2) == {"a": 2, "b": 4}',
    '["x", "y"].transformMap(i, v, i > 0, i == 1 ? v : "") == {1: "y"}',
    '{"a": "b"}.transformMapEntry(k, v, {v: k}) == {"b": "a"}',
    "[3, 4].transformMapEntry(i, v, v > 3, {v: i}) == {4: 1} && [3].transformList(i, v, i + v) == [3]",
    # Text that only looks like a call
    r"""".min()".size() == 6 && '\'.max(,'.size() == 7 && r"\d".size() == [2].max ( ) // .min(""",
    # URLs
    'cel.bind(u, url("HTTPS://me@example.com:80/a b/%2F?k=1&k=2+3&x&y;z#top"), u.getScheme() == "https"'
    ' && u.getHost() == "example.com:80" && u.getHostname() == "example.com" && u.getPort() == "80"'
    ' && u.getEscapedPath() == "/a%20b//" && u.getQuery() == {"k": ["1", "2 3"], "x": [""]})',
    'url("https://[::1]:8/").getHostname() == "::1" && url("https://[::1]/").getPort() == ""',
    'url("/a%2Fb").getEscapedPath() == "/a%2Fb"',
    'url("/p").getHost() == "" && url("//h/p").getHost() == "h"',
    'url("mailto:me@example.com").getEscapedPath() == "" && url("https://a/b") == url("HTTPS://a/b")',
    'isURL("/path") && isURL("a:b") && isURL("https://example.com?q") && url("/a") != url("/a#b")',
    '!["", "../up", "https://a:b/", "https://a b/", "/%zz", "https://a#b", ":a"].exists(u, isURL(u))',
    # Addresses
    f'ip({_ADDRESS}).family() == 4 && ip("::1").family() == 6 && ip("0:0::1") == ip("::1")',
    'string(ip("2001:DB8:0:0:1:0:0:1")) == "2001:db8::1:0:0:1" && string(cidr("10.0.0.1/8")) == "10.0.0.1/8"',
    'ip.isCanonical("2001:db8::1") && !ip.isCanonical("2001:DB8::1") && isIP("::")',
    '!["1.2.3", "01.2.3.4", "::ffff:1.2.3.4", "fe80::1%eth0", "1.2.3.4/8", " ::1", ""].exists(a, isIP(a))',
    'ip("0.0.0.0").isUnspecified() && ip("127.9.0.1").isLoopback() && ip("169.254.1.1").isLinkLocalUnicast()',
    'ip("224.0.0.9").isLinkLocalMulticast() && ip("ff12::1").isLinkLocalMulticast()',
    '!ip("224.0.1.1").isLinkLocalMulticast() && ip("192.168.0.1").isGlobalUnicast()',
    '!["255.255.255.255", "ff00::1", "fe80::1", "::1", "::"].exists(a, ip(a).isGlobalUnicast())',
    f'cidr("10.0.0.0/8").containsIP(string({_ADDRESS})) && !cidr("::/0").containsIP(ip("10.0.0.1"))',
    'cidr("10.0.0.1/8").containsCIDR("10.1.0.0/16") && !cidr("10.0.0.0/16").containsCIDR(cidr("10.0.0.0/8"))',
    'cidr("10.0.0.1/8").masked() == cidr("10.0.0.0/8") && cidr("10.0.0.1/8").ip() == ip("10.0.0.1")',
    'cidr("::1/128").prefixLength() == 128 && !(cidr("10.0.0.1/8") == cidr("10.0.0.0/8"))',
    '!["10.0.0.0", "10.0.0.0/33", "10.0.0.0/08", "1.0.0.0/255.0.0.0", "::ffff:1:2/9"].exists(n, isCIDR(n))',
    # Formats
    '!format.named("nothing").hasValue() && format.named("uuid").value() == format.uuid()',
    'format.named("byte").value().validate("!").value() == ["invalid base64"]',
    f'format.dns1123Label().validate("{"A" * 64}").value().size() == 2',
    '!format.labelValue().validate("").hasValue()',
]
_FORMATS = {
    "dns1123Label": (["a-1", "1"], ["", "A", "a.b", "a-"]),
    "dns1123Subdomain": (["a.b-c"], ["a..b", "a_b"]),
    "dns1035Label": (["a1"], ["1a"]),
    "dns1123LabelPrefix": (["a-", "a"], ["-", "A-b"]),
    "dns1123SubdomainPrefix": (["a.b-"], ["a."]),
    "dns1035LabelPrefix": (["ab-"], ["1a-"]),
    "qualifiedName": (["example.com/My.Name", "a"], ["/a", "a/", "a/b/c", "A/b"]),
    "labelValue": (["A_b.c"], ["-a", "a/b"]),
    "uri": (["https://example.com/a", "/a"], ["a"]),
    "uuid": (["123E4567-e89b-12d3-a456-426614174000", "123e4567e89b12d3a456426614174000"], ["123e4567"]),
    "byte": (["aGk=", "aGV5", "aA=="], ["", "aGk", "a==="]),
    "date": (["2024-02-29"], ["2023-02-29", "2024-2-9", "20240229"]),
    "datetime": (
        ["2024-02-29T23:59:59.5Z", "2024-02-29t00:00:00+01:00"],
        ["2024-02-29", "2024-02-29T24:00:00Z"],
    ),
}
TRUTHS += [
    " && ".join(f'{"!" * (text in good)}format.{name}().validate("{text}").hasValue()' for text in good + bad)
    for name, (good, bad) in _FORMATS.items()
]

#: The API server accepts these from 1.35.
LIST_TRUTHS = [
    "[3, 1, 2].sort() == [1, 2, 3] && [1, 2].reverse() == [2, 1] && [1, 2, 1].distinct() == [1, 2]",
    '["aa", "b"].sortBy(s, size(s)) == ["b", "aa"] && [1, 2, 3].slice(1, 2) == [2]',
    "[[1], [2]].flatten() == [1, 2] && [[[1]], [[2]]].flatten(2) == [1, 2] && lists.range(2) == [0, 1]",
]

#: Accepted, but an error when it is evaluated; with what Berth then says.
FAILURES = {
    f'url({_MODEL}).getHost() == ""': "is not a URL",
    f"ip({_MODEL}).family() == 4": "is not an IP address",
    f'cidr("10.0.0.0/8").containsCIDR(string({_ADDRESS}))': "is not a CIDR",
    f'"a".find({_MODEL} + "(") == ""': "Illegal regex",
    f"[1].filter(n, n == {_SLOTS}).max() == 0": "CEL runtime error",
    f'[1, 2].transformMapEntry(i, v, {{"k": {_SLOTS}}}).size() == 1': "already exists",
}
