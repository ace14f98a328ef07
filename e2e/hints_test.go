package e2e

import (
	"slices"
	"strings"
	"testing"

	"agentwall/events"
	"agentwall/internal/lab"
	"agentwall/internal/lab/labtest"
)

// followHints does as a user would: it runs the work, pastes the first hint into the policy, and runs it again, until
// nothing is denied. It returns the reasons that it met.
func followHints(l *labtest.Lab, policy string, run func(flags ...string) lab.Result) (reasons []string) {
	l.T.Helper()
	for range 4 {
		r := run("--policy", l.WriteFile(l.Dir+"/policy", policy, 0o644))
		denials := r.Of(events.Deny)
		if len(denials) == 0 && r.Code == 0 {
			return reasons
		}
		if len(denials) == 0 || denials[0].Hint == "" || slices.Contains(strings.Split(policy, "\n"), denials[0].Hint) {
			l.T.Fatalf("no hint leads on from:\n%s\n%v", policy, r)
		}
		policy, reasons = policy+"\n"+denials[0].Hint, append(reasons, denials[0].Reason)
	}
	l.T.Fatalf("the hints have no end:\n%s", policy)
	return nil
}

func TestFollowingEachHintEndsInSuccess(t *testing.T) {
	t.Parallel()
	v4, v6, private := lab.Nth(lab.SpareV4, 1), lab.Nth(lab.SpareV6, 1), lab.Nth(lab.PrivateV4, 1)
	for name, c := range map[string]struct {
		policy  string
		work    lab.Cmd
		reasons string
	}{
		"name":              {"", curl("https://a.test/"), "not_allowed"},
		"name and port":     {"", curl("https://a.test:8443/"), "not_allowed not_allowed"},
		"plain HTTP":        {"https://a.test", curl("http://a.test/"), "not_allowed"},
		"TLS":               {"http://a.test", curl("https://a.test/"), "not_allowed"},
		"TCP port":          {"a.test", probeEcho("tcp", "a.test:7000", "hello"), "not_allowed"},
		"UDP port":          {"a.test", lab.Shell(`timeout 20 probe echo udp4 a.test:7000 hello`), "not_allowed"},
		"IPv4 address":      {"", probeEcho("tcp", hostPort(v4, 7000), "hello"), "not_allowed"},
		"IPv6 address":      {"", probeEcho("udp", hostPort(v6, 7000), "hello"), "not_allowed"},
		"ping":              {"", probeEmit("ping", hostPort(v4, 443), "hello"), "not_allowed"},
		"host's loopback":   {"", curl("http://localhost:8080/"), "not_allowed"},
		"host's address":    {"", curl("http://" + lab.HostV4 + ":8080/"), "not_allowed"},
		"hosts file":        {"", curl("https://listed.test/"), "not_allowed"},
		"loopback by name":  {"", curl("http://app.test:8080/"), "not_allowed"},
		"alias":             {"", curl("https://www.a.test/"), "not_allowed"},
		"short name":        {"", curl("http://wiki/", "https://wiki/"), "not_allowed"},
		"short name, TLS":   {"https://wiki.corp.test http://wiki", curl("https://wiki/"), "server_name"},
		"not TLS":           {"https://a.test:7000", probeEcho("tcp", "a.test:7000", "these bytes are no hello"), "server_name"},
		"private address":   {"*.corp.test", curl("https://db.corp.test/"), "private_address"},
		"method":            {"allow GET https://a.test", curl("-d", "x", "https://a.test/upload"), "method"},
		"body of a read":    {"allow GET https://a.test", curl("-XGET", "-d", "x", "https://a.test/search"), "method"},
		"path":              {"https://a.test/docs/*", curl("https://a.test/api/v1"), "path"},
		"path with symbols": {"https://a.test/docs/*", curl("https://a.test/a%20b/(c);d"), "path"},
		"query":             {"allow https://a.test/search query=none", curl("https://a.test/search?q=x&page=2"), "query"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			site, host := l.Internet.Server(v4.String(), v6.String(), private.String()), l.Host.Server()
			l.Must(site.HTTP(80), site.HTTPS(443), site.HTTPS(8443), site.TCP(7000), site.UDP(7000), host.HTTP(8080), l.DNS.Add("www.a.test. 60 CNAME a.test."))
			for _, name := range []string{"a.test", "b.test", "wiki.corp.test"} {
				l.DNS.Set(name, 60, v4)
			}
			l.DNS.Set("db.corp.test", 60, private)
			l.WriteFile("/etc/hosts", lab.Hosts+"127.0.0.1 app.test\n"+v4.String()+" listed.test\n", 0o644)
			l.WriteFile("/etc/resolv.conf", "nameserver "+lab.Resolver+"\nsearch corp.test\n", 0o644)
			met := followHints(l, c.policy, func(flags ...string) lab.Result { return l.Run(c.work.InWall(flags...)) })
			if got := strings.Join(met, " "); got != c.reasons {
				t.Errorf("met %q, want %q", got, c.reasons)
			}
		})
	}

	t.Run("inbound", func(t *testing.T) {
		t.Parallel()
		l := newLab(t)
		met := followHints(l, "", func(flags ...string) lab.Result {
			c, answered := startSelfCaller(l, flags...), make(chan struct{})
			go func() {
				if conn, err := l.Internet.Dial(t.Context(), "tcp", lab.HostV4+":7077"); err == nil {
					defer conn.Close()
					if exchangeEcho(conn, "hello") == nil {
						close(answered)
					}
				}
			}()
			l.Eventually("an answer or a denial", func() bool {
				select {
				case <-answered:
					return true
				default:
					return len(c.Events()) > 0
				}
			})
			return c.OK()
		})
		if !slices.Equal(met, []string{"inbound"}) {
			t.Errorf("met %q", met)
		}
	})
}
