package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"

	"agentwall/events"
	"agentwall/internal/lab"
	"agentwall/internal/lab/labtest"
)

func TestLongHostsFile(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.Site("a.test")
	listed := l.Site()
	l.Must(l.Host.Server("127.0.0.1").HTTP(8080))
	var text strings.Builder
	for n := range 75_000 {
		fmt.Fprintf(&text, "0.0.0.0 a%d.ads.test\n127.0.0.1 b%[1]d.ads.test\n", n)
	}
	l.WriteFile("/etc/hosts", lab.Hosts+text.String()+"127.0.0.1 app.test\n"+listed.V4.String()+" node.lan.test\n", 0o644)
	fetch := curl("https://a.test/", "http://app.test:8080/", "https://node.lan.test/")
	wantNoDenial(t, l.OK(fetch.InWall(allow("a.test", "http://app.test:8080", "*.lan.test")...)))
	wantEvent(t, l.OK(fetch.InWall("--audit")), events.Event{Host: "node.lan.test", Audit: true})
}

// probeResolveMany COUNT DOMAIN HOST:PORT looks up that many names in the domain, and only then calls the host at the
// address that it had before.
var probeResolveMany = newProbe("resolve-many", func(args []string) error {
	count, _ := strconv.Atoi(args[0])
	early, err := net.ResolveTCPAddr("tcp4", args[2])
	if err != nil {
		return err
	}
	var lookups errgroup.Group
	lookups.SetLimit(8)
	for n := range count {
		lookups.Go(func() error {
			addrs, err := net.DefaultResolver.LookupNetIP(context.Background(), "ip4", fmt.Sprintf("n%d.%s.", n, args[1]))
			if err == nil && len(addrs) != 4 {
				err = fmt.Errorf("name %d has the addresses %v", n, addrs)
			}
			return err
		})
	}
	return errors.Join(lookups.Wait(), dialEcho("tcp", early.String(), "early"), dialEcho("tcp", args[2], "late"))
})

// manyNames gives each name under many.test four addresses, and makes model.test echo on port 7000.
func manyNames(l *labtest.Lab) {
	l.Must(l.Site("model.test").TCP(7000))
	next := lab.Nth(lab.PrivateV4, 0)
	l.DNS.SetFunc("*.many.test", 600, func() (addrs []netip.Addr) {
		for range 4 {
			next = next.Next()
			addrs = append(addrs, next)
		}
		return addrs
	})
}

func TestLearnTenThousandNames(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	manyNames(l)
	learnt := filepath.Join(l.Home(lab.Alice), "learnt")
	l.OK(probeResolveMany("10000", "many.test", "model.test:7000").InWall("--learn", learnt, "--quiet"))
	if text := l.ReadFile(learnt); strings.Count(text, ".many.test") != 10_000 {
		t.Errorf("%d names were learnt:\n%.400s", strings.Count(text, ".many.test"), text)
	}
}

func TestWildcardDoesNotStarveAnExactName(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	manyNames(l)
	// Ranges of ports take the most room: these names would fill the table twice over.
	rules := allow("tcp://*.many.test:1024-2047 private=yes", "tcp://*.many.test:4096-8191 private=yes", "udp://*.many.test:1024-2047 private=yes", "model.test:7000")
	wantNoDenial(t, l.OK(probeResolveMany("2200", "many.test", "model.test:7000").InWall(rules...)))
}

func TestRouterThatMishandlesEDNS(t *testing.T) {
	t.Parallel()
	for name, answer := range map[string]func(*dns.Msg) *dns.Msg{
		"drops":    func(*dns.Msg) *dns.Msg { return nil },
		"nxdomain": func(q *dns.Msg) *dns.Msg { return new(dns.Msg).SetRcode(q, dns.RcodeNameError) },
		"empty":    func(q *dns.Msg) *dns.Msg { return new(dns.Msg).SetReply(q) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			l.Site("a.test")
			var many []netip.Addr
			for n := range 50 { // more than fit in 512 bytes
				many = append(many, lab.Nth(lab.SpareV4, n+1))
			}
			l.DNS.Set("large.test", 60, many...)
			l.DNS.Intercept(func(w dns.ResponseWriter, query *dns.Msg) bool {
				if reply := answer(query); reply != nil && query.IsEdns0() != nil {
					_ = w.WriteMsg(reply)
				}
				return query.IsEdns0() != nil
			})
			work := lab.Shell(`curl -fsS https://a.test/ && getent ahostsv4 large.test | grep -c STREAM`)
			if direct, r := l.OK(work), l.OK(work.InWall(allow("a.test", "large.test")...)); r.Stdout != direct.Stdout || len(r.Events) > 0 {
				t.Errorf("want %q and no event: %v", direct.Stdout, r)
			}
		})
	}
}

func TestUpstreamFailureIsToldOnce(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.DNS.Intercept(func(w dns.ResponseWriter, query *dns.Msg) bool {
		_ = w.WriteMsg(new(dns.Msg).SetRcode(query, dns.RcodeRefused))
		return true
	})
	r := l.Run(curl("https://a.test/", "https://b.test/").InWall(allow("a.test", "b.test")...))
	wantNoDenial(t, r)
	wantOutput(t, r, "name servers failed", lab.Resolver, "REFUSED")
	if told := r.Of(events.Warning); len(told) != 1 || told[0].Reason != "dns_failure" || told[0].Count != 1 {
		t.Errorf("want one warning: %v", r)
	}
}

// wikiLab has wiki.corp.test, with corp.test as the search domain.
func wikiLab(t *testing.T) (*labtest.Lab, *lab.Site) {
	l := newLab(t)
	site := l.Site("wiki.corp.test")
	l.Must(site.TCP(7000))
	l.WriteFile("/etc/resolv.conf", "nameserver "+lab.Resolver+"\nsearch corp.test\n", 0o644)
	return l, site
}

func TestShortNameWorksWhereverItsLookUpDoes(t *testing.T) {
	t.Parallel()
	web := curl("http://wiki/", "https://wiki/")
	for name, c := range map[string]struct {
		work  lab.Cmd
		flags []string
	}{
		"the full name's rule":  {web, allow("wiki.corp.test")},
		"a wildcard":            {web, allow("*.corp.test")},
		"the short name's rule": {web, allow("wiki")},
		"both":                  {curl("http://wiki/"), allow("wiki.corp.test", "http://wiki")},
		"gated":                 {web, allow("GET wiki.corp.test")},
		"gated and short":       {web, allow("GET wiki")},
		"any bytes":             {probeEcho("tcp", "wiki:7000", "hello"), allow("tcp://wiki:7000")},
		"asked, plain":          {curl("http://wiki/"), []string{"--ask-new", "--approver", "true"}},
		"asked, TLS":            {curl("https://wiki/"), []string{"--ask-new", "--approver", "true"}},
		"audited":               {web, []string{"--audit", "--allow", "wiki.corp.test"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l, _ := wikiLab(t)
			direct, r := l.OK(c.work), l.OK(c.work.InWall(c.flags...))
			if wantNoDenial(t, r); r.Stdout != direct.Stdout {
				t.Errorf("want %q: %v", direct.Stdout, r)
			}
		})
	}
	t.Run("learnt", func(t *testing.T) {
		l, _ := wikiLab(t)
		l.OK(web.InWall("--learn", "learnt"))
		wantNoDenial(t, l.OK(web.InWall("--policy", "learnt")))
	})
}

func TestShortNameIsNoWayRoundTheFullNamesRules(t *testing.T) {
	bothArms(t, func(t *testing.T, a arm) {
		l, site := wikiLab(t)
		rules := []string{"--allow", "*", "--deny", "POST wiki.corp.test"}
		for _, url := range []string{"http://wiki/plain", "https://wiki/secure"} {
			a.wantEvent(t, l.Run(a.wall(curl("-d", "x", url), rules...)), events.Event{Host: "wiki.corp.test", Method: "POST"})
			a.wantStopped(t, url, site.Saw(filepath.Base(url)))
		}
		// A whole name that has a search domain added to it borrows nothing.
		l.DNS.Set("*.corp.test", 60, site.V4)
		l.Run(a.wall(curl("--connect-to", "::other.test.corp.test:", "https://other.test/fronted"), allow("*.corp.test")...))
		a.wantStopped(t, "another server name", site.Saw("fronted"))
	})
}

// answerMulticast stands in for a device on the host's link that answers to nas.local. It returns the names asked of it.
func answerMulticast(l *labtest.Lab, addr netip.Addr) <-chan string {
	var conn *net.UDPConn
	l.Must(l.Internet.Do(func() error {
		link, err := net.InterfaceByName(lab.Link)
		if err == nil {
			conn, err = net.ListenMulticastUDP("udp4", link, &net.UDPAddr{IP: net.IPv4(224, 0, 0, 251), Port: 5353})
		}
		return err
	}))
	l.T.Cleanup(func() { conn.Close() })
	asked := make(chan string, 64)
	server := &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		name := query.Question[0].Name
		if asked <- name; name == "nas.local." {
			reply := new(dns.Msg).SetReply(query)
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 10}, A: addr.AsSlice()}}
			wire, _ := reply.Pack()
			_, _ = conn.WriteTo(wire, w.RemoteAddr())
		}
	})}
	go func() { _ = server.ActivateAndServe() }()
	return asked
}

func TestMulticastName(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.Need("dig")
	asked := answerMulticast(l, l.Site().V4)
	// The first is what nss-mdns asks before it tries avahi.
	fetch := lab.Shell(`dig +short SOA local && curl -fsS https://nas.local/`)
	if r := l.Run(fetch.InWall(allow("nas.local")...)); r.Code == 0 {
		t.Errorf("this machine does not use mDNS: %v", r)
	}
	l.WriteFile("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files mdns4_minimal [NOTFOUND=return] dns\n", 0o644)
	if r := l.Run(fetch.InWall()); len(r.Events) != 1 || r.Events[0].Hint != "allow nas.local" || len(asked) > 0 {
		t.Errorf("want one denial with a hint, and no question on the link: %v", r)
	}
	wantNoDenial(t, l.OK(fetch.InWall(allow("nas.local")...)))
}

func TestGRPCServiceConfigIsNoDenial(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.Need("dig")
	l.Must(l.DNS.Add(`_grpc_config.api.test. 60 TXT "grpc_config=[]"`))
	ask := lab.Command("dig", "+short", "TXT", "_grpc_config.api.test")
	r := l.OK(ask.InWall(allow("api.test")...))
	wantOutput(t, r, "grpc_config=[]")
	wantNoDenial(t, r)
	wantEvent(t, l.OK(ask.InWall()), events.Event{Host: "api.test", Hint: "allow api.test"})
}

func TestMachinesNameNeedsNoRule(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name, err := os.Hostname()
	l.Must(err)
	l.WriteFile("/etc/resolv.conf", "nameserver "+lab.Resolver+"\nsearch corp.test\n", 0o644)
	for _, hosts := range []string{"", lab.HostV4 + " " + name + "\n", "127.0.1.1 " + name + "\n"} {
		l.WriteFile("/etc/hosts", lab.Hosts+hosts, 0o644)
		c := startSelfCaller(l)
		if !c.reaches("tcp", name) {
			t.Errorf("with %q: %s", hosts, c.Stdout())
		}
		if r := c.OK(); len(r.Events) > 0 || len(l.DNS.Queries()) > 0 {
			t.Errorf("with %q, upstream was asked %v: %v", hosts, l.DNS.Queries(), r)
		}
	}
}
