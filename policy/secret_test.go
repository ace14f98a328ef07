package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestSecretGatesAndAllowsNothing(t *testing.T) {
	const line = "secret KEY https://api.test/v1/**"
	attempts{"api.test": "not_allowed", "GET https://api.test/v1/a": "not_allowed"}.check(t, load(t, line))
	for _, rule := range []string{"api.test", "https://api.test", "tcp://api.test:443", "*.test"} {
		p := load(t, line+"; allow "+rule)
		attempts{"POST https://api.test/v1/a": "allow", "GET https://api.test/other": "allow", "tcp://api.test:443": "not_allowed"}.check(t, p)
		if warnings := p.Warnings(nil); !p.GatesTLS() || len(warnings) > 0 {
			t.Errorf("beside allow %s: gated is %v, with the warnings %v", rule, p.GatesTLS(), warnings)
		}
	}
	if warnings := fmt.Sprint(load(t, line).Warnings(nil)); !strings.Contains(warnings, "add: allow https://api.test/v1/**") {
		t.Errorf("with no rule, the warnings are %s", warnings)
	}
}

func TestSecretNormalForm(t *testing.T) {
	p, err := Load(Environment([]string{"HOME=/home/a b"}), Source{Name: "p", Data: []byte(
		"SECRET Key https://A.test:443,http://localhost:80 foreign=ALLOW header=x-auth from=~/keys/../k%201\nsecret Key https://b.test optional=yes")})
	if err != nil {
		t.Fatal(err)
	}
	const options = " from=/home/a%20b/k%201 header=X-Auth foreign=allow"
	want := []string{"secret Key https://a.test" + options, "secret Key http://localhost" + options, "secret Key https://b.test optional=yes", "hide /home/a%20b/k%201"}
	if !slices.Equal(p.Lines(), want) || !slices.Equal(load(t, strings.Join(want, "\n")).Lines(), want) {
		t.Errorf("got %q", p.Lines())
	}
	if got := p.Secrets(); len(got) != 1 || got[0].From != "/home/a b/k 1" || got[0].Optional {
		t.Errorf("got %+v", got)
	}
}

func TestBadSecrets(t *testing.T) {
	for text, want := range map[string]string{
		"secret":                                "needs the name",
		"secret KEY":                            "needs a target",
		"secret KEY=hunter2 https://a.test":     "never its value",
		"secret KEY hunter2 https://a.test":     "not a URL",
		"secret KEY a.test":                     "cannot go to a.test",
		"secret KEY http://a.test":              "cannot go to",
		"secret KEY http://10.0.0.1":            "cannot go to",
		"secret KEY https://*":                  "anyone can register",
		"secret KEY https://*.github.io":        "anyone can get",
		"secret KEY https://a.test form=x":      "unknown option",
		"secret KEY https://a.test from=*":      "one file",
		"secret KEY https://a.test from=~/":     "not set here",
		"secret KEY https://a.test header=Host": "cannot carry",
		"secret KEY https://a.test header=a:b":  "not the name of a header",
		"secret KEY https://a.test foreign=yes": "unknown value",
		"secret KEY https://a.test from=a\nsecret KEY https://b.test from=b": "another file",
	} {
		_, err := Load(Source{Name: "p", Data: []byte(text)})
		if e, ok := errors.AsType[*Error](err); !ok || !strings.Contains(e.Message, want) || strings.Contains(e.Message+e.Hint, "hunter2") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestCredentials(t *testing.T) {
	p := load(t, "secret A https://a.test/v1/**; secret B https://*.b.test foreign=allow; secret C http://localhost:4000")
	for _, c := range []struct {
		Request
		want string
	}{
		{Request{Scheme: "https", Host: "a.test", Path: "/v1/x"}, "exclusive A"},
		{Request{Scheme: "https", Host: "a.test", Path: "/v2/x"}, "exclusive"},
		{Request{Scheme: "https", Host: "a.test", Path: "/v1/%2e%2e/echo"}, "exclusive"},
		{Request{Scheme: "http", Host: "a.test", Path: "/v1/x"}, "exclusive"},
		{Request{Scheme: "http", Host: "a.test", Port: 443, Path: "/v1/x"}, "exclusive"},
		{Request{Scheme: "https", Host: "a.test", Port: 8443, Path: "/v1/x"}, ""},
		{Request{Scheme: "https", Host: "x.a.test", Path: "/v1/x"}, ""},
		{Request{Scheme: "https", Host: "x.b.test"}, "B"},
		{Request{Scheme: "http", Host: "localhost", Port: 4000}, "exclusive C"},
		{Request{Scheme: "http", Host: "localhost", Port: 4001}, ""},
	} {
		var words []string
		credentials := p.Credentials(c.Request)
		if credentials.Exclusive {
			words = append(words, "exclusive")
		}
		for _, swap := range credentials.Swaps {
			words = append(words, swap.Name)
		}
		if got := strings.Join(words, " "); got != c.want {
			t.Errorf("%+v: got %q, want %q", c.Request, got, c.want)
		}
	}
}
