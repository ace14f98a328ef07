package starter

import (
	"context"
	"os"
	"strings"
	"testing"

	"agentwall/policy"
)

func TestRuleFor(t *testing.T) {
	for place, want := range map[string]string{
		"https://me:SECRET@r.test:8443/SECRET/?k=SECRET": "allow https://r.test:8443",
		"https://me@x:SEC%RET@r.test/@scope/":            "allow https://r.test",
		"sparse+http://localhost:4873/":                  "allow http://localhost:4873",
		"ssh://git@[2001:db8::1]/a":                      "allow [2001:db8::1]:22",
		"git://g.test/a":                                 "allow tcp://g.test:9418",
		"https://SECRET/more@r.test/":                    "",
		"https://SECRET/@r.test/":                        "",
		"https://SECRET.x#y@r.test/":                     "",
		"https://*.test/":                                "",
		"https://a.test,b.test/":                         "",
		"0.0.0.0/0,https://r.test/":                      "",
		"unix:/run/docker.sock,https://r.test/":          "",
		"unix:~/://r.test":                               "",
		"ftp://r.test/":                                  "",
		"file:///srv/repo":                               "",
		"undefined":                                      "",
	} {
		if got, _ := ruleFor(place); got != want {
			t.Errorf("%s: got %q, want %q", place, got, want)
		}
	}
}

func FuzzRuleFor(f *testing.F) {
	for _, seed := range []string{
		"https://me:pw@r.test:8443/a/?k=v", "git+ssh://git@[2001:db8::1]/a", "https://pw/more@r.test/", "https://a.test,b.test",
		"https://r.test/@scope", "a.test\nallow https://b.test", "file:///srv",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, place string) {
		rule, err := ruleFor(place)
		if rule == "" {
			return
		}
		p, loadErr := policy.Load(policy.Source{Name: "rule", Data: []byte(rule)})
		if err != nil || loadErr != nil || len(p.Lines()) != 1 || strings.ContainsAny(rule, "@\n") {
			t.Fatalf("%q gave %q (%v, %v), want one rule with no userinfo", place, rule, err, loadErr)
		}
		if scheme, rest, ok := strings.Cut(place, "://"); ok {
			if got, _ := ruleFor(scheme + "://user:secret@" + rest); got != rule {
				t.Errorf("%q gave %q, and with userinfo %q", place, rule, got)
			}
		}
	})
}

func TestAToolThatDoesNotAnswerIsNamed(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	if err := os.WriteFile(dir+"/go", []byte("#!/bin/sh\nexec /bin/sleep 60\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	if got := Policy(ctx); !strings.Contains(got, "# left out: go did not answer in time") {
		t.Error(got)
	}
}
