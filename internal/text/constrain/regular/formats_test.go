package regular

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
)

func TestFormatsFollowTheirRFCs(t *testing.T) {
	long := strings.Repeat("a", 63)
	for format, c := range map[string][2]string{ // valid texts, and invalid ones
		"time":      {"23:20:50.52Z 16:39:57-08:00 23:59:60z 00:00:00.123456789+23:59", "24:00:00Z 12:00:00 12:00Z 22:59:60Z 01:01:01.Z"},
		"date-time": {"1985-04-12T23:20:50.52Z 1937-01-01t12:00:27.87+00:20", "1985-04-31T00:00:00Z 1985-04-12 1985-04-12T23:20:50"},
		"duration":  {"P3Y6M4DT12H30M5S P2W PT36H P1M PT1M P12345D", "P PT P1DT P1D2Y P1W2D PT1D 1D P1H"},
		"hostname": {
			"localhost 3com.COM xn--bcher-kva.example " + long + ".a " + strings.Repeat(long+".", 3) + long[:61],
			"-a a- a..b .a a. a_b é " + long + "a " + strings.Repeat(long+".", 3) + long[:62],
		},
		"email": {
			`a@b O'Hara+x@Example.ORG a.b.c@d-e.f "a@b"@c a@[10.0.0.1] a@[IPv6:::1] a` + long + "@b",
			"a @b a@ .a@b a.@b a..b@c a@b@c a@-b a@[300.0.0.1] aa" + long + "@b a@" + strings.Repeat(long+".", 3) + long[:61],
		},
		"uri": {
			"http://localhost:3000/health ldap://[2001:db8::7]/c=GB?objectClass?one mailto:John.Doe@example.com tel:+1-816-555-1212 " +
				"urn:a:b file:///etc/hosts HTTPS://u:p@10.0.0.1/a%20b;c?d=e&f#/g?h a: a:/ http://[v1.a]",
			"/a //a a 1a:b http://a/é http://a/%2 http://a:b/ http://[::1 http://a/{b} a:#b#c",
		},
		"uri-reference": {"../a //a/b ?a #a a/b:c http://a/b g;x=1/../y", `\a 1a:b :a #a#b //a:b é`},
		"iri":           {"http://résumé.example/日本?\ue000#ж", "/é http://a/\ue000 http://a/\ufffe"},
		"iri-reference": {"é/ü //é #ж", `\é #é#`},
		"uri-template":  {"http://a/{b}/{+c,d.e:30}{?f*} a", "{a {} {a:0} a} {a,}"},
		"uuid": {
			"f81d4fae-7dec-11d0-a765-00a0c91e6bf6 F81D4FAE-7DEC-F1D0-0765-00A0C91E6BF6",
			"f81d4fae7dec11d0a76500a0c91e6bf6 g81d4fae-7dec-11d0-a765-00a0c91e6bf6",
		},
		"json-pointer":          {"/ /a~1b/0 /m~0n /c%d//é", "a #/a /~ /~2"},
		"relative-json-pointer": {"0 1/a 20#", "/a 01 -1 0## 1a"},
	} {
		texts := single(Format, format)
		a := mustBuild(t, texts)
		for i, list := range c {
			for text := range strings.FieldsSeq(list) {
				expect(t, texts, a, text, i == 0)
			}
		}
	}
}

func TestDatesAreThoseOfPackageTime(t *testing.T) {
	a := mustBuild(t, single(Format, "date"))
	check := func(year, month, day int) {
		text := fmt.Sprintf("%04d-%02d-%02d", year, month, day)
		_, err := time.Parse(time.DateOnly, text)
		if _, got := a.read(text); got != (err == nil) {
			t.Errorf("%s is accepted: %v", text, got)
		}
	}
	for n := range 10_000 {
		check(n, 2, 29)
		check(2023, n/100, n%100)
	}
}

func TestAddressesAreThoseOfPackageNetip(t *testing.T) {
	v4, v6 := mustBuild(t, single(Format, "ipv4")), mustBuild(t, single(Format, "ipv6"))
	check := func(t rapid.TB, text string) {
		address, _ := netip.ParseAddr(text)
		_, is4 := v4.read(text)
		if _, is6 := v6.read(text); is4 != address.Is4() || is6 != address.Is6() {
			t.Errorf("%s is IPv4: %v, and IPv6: %v", text, is4, is6)
		}
	}
	for groups := range 10 * 10 {
		for _, last := range []string{"", "fFfF", "12345", "1.2.3.4", "1.2.3"} {
			before, after := strings.Repeat("a0:", groups/10), strings.Repeat("1:", groups%10)
			check(t, before+after+last)
			check(t, strings.TrimSuffix(before, ":")+"::"+after+last)
		}
	}
	property.Check(t, func(t *rapid.T) {
		check(t, rapid.StringMatching(`(0?[0-9]|2[45][0-9])(\.[12]?[0-9]{1,2}){2,4}`).Draw(t, "text"))
	})
}
