package e2e

import (
	"crypto/rand"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"agentwall/internal/lab"
	"agentwall/internal/lab/labtest"
)

const (
	proxyPassword = "squid-pass-4711"
	bareProxyURL  = "http://proxy.corp.test:3128"
	proxyURL      = "http://alice:" + proxyPassword + "@proxy.corp.test:3128"
)

// A squid is the machine's own, run on the lab's internet side. It wants a password, and refuses banned.test.
type squid struct {
	l   *labtest.Lab
	log string
}

const squidConfig = `http_port %[1]s:3128
dns_nameservers %[2]s
hosts_file none
auth_param basic program /usr/lib/squid/basic_ncsa_auth %[3]s/passwords
acl staff proxy_auth REQUIRED
acl banned dstdomain -n banned.test
acl plain port 80
http_access deny CONNECT plain
http_access deny banned
http_access allow staff
http_access deny all
logformat line %%rm %%ru %%>Hs
access_log stdio:%[3]s/access.log line
cache_log %[3]s/cache.log
cache deny all
cache_mem 0
pid_filename none
pinger_enable off
netdb_filename none
visible_hostname proxy.corp.test
`

// closeNetwork makes the lab a company's: the host has no route to any site, and resolves only names under corp.test.
func closeNetwork(l *labtest.Lab) {
	l.OK(lab.Shell(`ip route add prohibit $1 && ip route add prohibit $2 && ip route replace $3 via $4`,
		lab.SitesV4, lab.SitesV6, lab.Resolver, lab.GatewayV4).As(lab.Root))
	l.DNS.Set("proxy.corp.test", 60, netip.MustParseAddr(lab.GatewayV4))
	l.DNS.Intercept(func(w dns.ResponseWriter, query *dns.Msg) bool {
		outside := strings.HasPrefix(w.RemoteAddr().String(), lab.HostV4+":") && !strings.HasSuffix(query.Question[0].Name, ".corp.test.")
		if outside {
			_ = w.WriteMsg(new(dns.Msg).SetRcode(query, dns.RcodeNameError))
		}
		return outside
	})
}

// startSquid closes the network, and leaves squid as its only way out.
func startSquid(l *labtest.Lab) *squid {
	l.Need("openssl")
	closeNetwork(l)
	dir, service := filepath.Join(l.Dir, "squid"), "lab"+rand.Text()[:12]
	l.WriteFile(dir+"/passwords", "alice:"+l.OK(lab.Command("openssl", "passwd", "-apr1", proxyPassword)).Stdout, 0o644)
	l.Must(os.Chmod(dir, 0o777)) // squid gives up root
	config := l.WriteFile(dir+"/squid.conf", fmt.Sprintf(squidConfig, lab.GatewayV4, lab.Resolver, dir), 0o644)
	l.T.Cleanup(func() {
		segments, _ := filepath.Glob("/dev/shm/" + service + "-*")
		for _, segment := range segments {
			_ = os.Remove(segment)
		}
	})
	startOnInternet(l, lab.GatewayV4+":3128", "squid", "-N", "-n", service, "-f", config)
	return &squid{l, dir + "/access.log"}
}

// await returns once squid has logged a line "METHOD TARGET STATUS" that holds text.
func (s *squid) await(text string) {
	s.l.T.Helper()
	s.l.Eventually("squid logs "+text, func() bool { return strings.Contains(s.l.ReadFile(s.log), text) })
}

// wantOnly checks that squid was asked for each of the hosts, and for no other.
func (s *squid) wantOnly(hosts ...string) {
	s.l.T.Helper()
	for _, host := range hosts {
		s.await(host)
	}
	for line := range strings.Lines(s.l.ReadFile(s.log)) {
		target := strings.TrimPrefix(strings.Fields(line)[1], "http://")
		// The error is the connection by which the test saw that squid listens.
		if host := target[:strings.IndexAny(target+"/", ":/")]; host != "error" && !slices.Contains(hosts, host) {
			s.l.T.Errorf("squid was asked for %s", line)
		}
	}
}

// behind gives c the variables of a company's host.
func behind(c lab.Cmd, url string) lab.Cmd {
	return c.With("https_proxy="+url, "http_proxy="+url, "HTTPS_PROXY="+url, "NODE_EXTRA_CA_CERTS="+lab.CAFile)
}

// join copies both ways between a client and a server on the internet side, until the server has finished.
func join(l *labtest.Lab, client net.Conn, addr string) {
	if server, err := l.Internet.Dial(l.T.Context(), "tcp", addr); err == nil {
		go func() {
			_, _ = io.Copy(server, client)
			server.Close()
		}()
		_, _ = io.Copy(client, server)
	}
	client.Close()
}

// serveTLSFront makes an https:// proxy of the one at addr.
func serveTLSFront(l *labtest.Lab, port int, addr string) {
	cert, err := l.CA.Issue("proxy.corp.test")
	l.Must(err, l.Internet.Server(lab.GatewayV4).TCPFunc(port, func(c net.Conn) {
		join(l, tls.Server(c, &tls.Config{Certificates: []tls.Certificate{cert}}), addr)
	}))
}

// serveSOCKS is a SOCKS 5 proxy that wants Alice's password, and knows the one name site.test.
func serveSOCKS(l *labtest.Lab, port int, site netip.Addr) {
	l.Must(l.Internet.Server(lab.GatewayV4).TCPFunc(port, func(c net.Conn) {
		var to uint16
		for _, step := range [][2]string{
			{"\x05\x02\x00\x02", "\x05\x02"},
			{"\x01\x05alice\x0f" + proxyPassword, "\x01\x00"},
			{"\x05\x01\x00\x03\x09site.test", "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00"},
		} {
			got := make([]byte, len(step[0]))
			if _, err := io.ReadFull(c, got); err != nil || string(got) != step[0] {
				return
			}
			fmt.Fprint(c, step[1])
		}
		if binary.Read(c, binary.BigEndian, &to) == nil {
			join(l, c, hostPort(site, int(to)))
		}
	}))
}
