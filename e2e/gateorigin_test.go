package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"

	"agentwall/events"
	"agentwall/internal/lab"
)

func TestGateWarnsOfAClientCertificate(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	cert := l.Dir + "/alice.pem"
	l.OK(lab.Shell(`openssl req -x509 -newkey ed25519 -nodes -subj /CN=alice -keyout - -out - >$1`, cert))
	startNginx(l, "bank.test", lab.Nth(lab.SpareV4, 1), "ssl_verify_client on; ssl_client_certificate "+cert+"; location / { return 200 welcome; }")
	fetch := curl("--cert", cert, "https://bank.test/")

	r := l.Run(fetch.InWall("--ask", "https://bank.test"))
	e := wantEvent(t, r, events.Event{Type: events.Warning, Reason: "origin_client_certificate", Host: "bank.test", Comm: "curl"})
	wantOutput(t, r, "client certificate", "allow https://bank.test")
	wantNoDenial(t, r)

	_, remedy, _ := strings.Cut(e.Detail, "`allow ")
	remedy, _, _ = strings.Cut(remedy, "`")
	wantOutput(t, l.OK(fetch.InWall(allow(remedy)...)), "welcome")
}

func TestGateRenegotiates(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	addr := lab.Nth(lab.SpareV4, 1)
	l.DNS.Set("old.test", 60, addr)
	const server = `const pem = fs.readFileSync(process.argv[2]);
		https.createServer({ key: pem, cert: pem, maxVersion: 'TLSv1.2' }, (request, response) => {
			const options = { requestCert: request.url === '/private', rejectUnauthorized: false };
			request.socket.renegotiate(options, err => response.writeHead(options.requestCert ? 403 : 200).end('renegotiated, ' + err));
		}).listen(443, process.argv[1])`
	startOnInternet(l, hostPort(addr, 443), "node", "-e", server, addr.String(), writeCertificate(l, l.Dir+"/old.pem", "old.test"))

	r := l.Run(lab.Shell("curl -fsS https://old.test/; curl -fsS https://old.test/private").InWall("--ask", "https://old.test"))
	wantOutput(t, r, "renegotiated, null", "403")
	wantEvent(t, r, events.Event{Type: events.Warning, Reason: "origin_client_certificate"})
}

// probeBurst URL COUNT sends that many requests at once, each on a connection of its own that it then keeps.
var probeBurst = newProbe("burst", func(args []string) error {
	var count int
	if _, err := fmt.Sscan(args[1], &count); err != nil {
		return err
	}
	var all sync.WaitGroup
	for range count {
		all.Go(func() {
			answer, err := fetchAnswer(&http.Client{Transport: new(http.Transport)}, "GET", args[0], "")
			fmt.Println(strings.TrimSpace(answer), err)
		})
	}
	all.Wait()
	return nil
})

// Where root may raise its limits the gate serves all at once, and elsewhere some wait their turn.
func TestGateUnderALowFileLimit(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.Site("api.test")
	const script = `ulimit -n 1024; exec agentwall run --user alice --allow api.test -- sh -c 'echo "limit $(ulimit -Hn)"; "$@"' sh "$@"`
	r := l.OK(lab.Shell(script, probeBurst("http://api.test/", "750").Args...).As(lab.Root))
	wantOutput(t, r, "limit 1024")
	if n := strings.Count(r.Stdout, "hello from api.test <nil>"); n != 750 {
		t.Errorf("%d of 750 requests were answered: %v", n, r)
	}
}

// The same requests meet the same ceiling, first audited and then in force. The wall's own rules need no gate.
func TestCeilingAuditAgreesWithEnforcement(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.Site("a.test")
	l.WriteFile(ceilingFile, "allow GET a.test query=id=[0-9]+\nallow POST a.test/ok/*\n", 0o644)
	requests := []struct {
		args   string
		denied bool
	}{
		{"URL?id=7", false}, {"URL?id=x", true}, {"-X GET -d body URL?id=7", true},
		{"-d a URL", false}, {"-d a -H 'X-HTTP-Method-Override: DELETE' URL", true},
	}
	for _, audit := range []bool{true, false} {
		daemon := startDaemon(l, fmt.Sprint("--ceiling-audit=", audit))
		for _, origin := range []string{"http://a.test", "https://a.test"} {
			for _, q := range requests {
				script := "curl -fsS " + strings.Replace(q.args, "URL", origin+"/ok/1", 1)
				r := l.Run(viaDaemon(lab.Shell(script), lab.Alice, allow("a.test")...))
				reported := len(matching(r.Events, events.Event{Reason: "ceiling", Audit: audit})) > 0
				if reported != q.denied || (r.Code != 0) != (q.denied && !audit) {
					t.Errorf("audit %v, %s: want denied %v: %v", audit, script, q.denied, r)
				}
			}
		}
		l.Must(daemon.Signal(syscall.SIGTERM))
		daemon.OK()
	}
}
