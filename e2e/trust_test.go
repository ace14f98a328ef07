package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"net/http/cgi"
	"strings"
	"testing"

	"agentwall/events"
	"agentwall/internal/lab"
)

// Each of these reads the URL that is its last argument, and then posts to it.
const (
	nodeClient = `const url = process.argv[1]
		fetch(url).then(r => r.text()).then(() => fetch(url, {method: 'POST', body: 'x'})).then(r => r.text())`
	urllibClient   = `import sys, urllib.request as u; u.urlopen(sys.argv[1]).read(); u.urlopen(sys.argv[1], b'x')`
	requestsClient = `import sys, requests; requests.get(sys.argv[1]); requests.post(sys.argv[1], 'x')`
	javaClient     = `import java.net.http.*;
		class Client { public static void main(String[] args) throws Exception {
			var client = HttpClient.newHttpClient();
			var request = HttpRequest.newBuilder(java.net.URI.create(args[0]));
			client.send(request.build(), HttpResponse.BodyHandlers.discarding());
			client.send(request.POST(HttpRequest.BodyPublishers.ofString("x")).build(), HttpResponse.BodyHandlers.discarding());
		} }`
	// With a second argument it keeps a profile there, and turns Chromium's own sandbox on.
	playwrightClient = `(async () => {
			const {chromium} = require('playwright-core'), executablePath = '/usr/bin/chromium-headless-shell', profile = process.argv[2]
			const browser = await (profile ? chromium.launchPersistentContext(profile, {executablePath, chromiumSandbox: true}) : chromium.launch({executablePath}))
			const page = await browser.newPage()
			await page.goto(process.argv[1])
			await page.evaluate(() => fetch(location, {method: 'POST', body: 'x'}).then(r => r.text()))
			await browser.close()
		})()`
)

// The refused POST shows that the client spoke to the gate, and the GET that it trusted it.
func TestTrustNeedsNoSetUp(t *testing.T) {
	t.Parallel()
	const url = "https://office.test/page"
	for _, c := range []struct {
		name, needs string
		run         lab.Cmd
	}{
		{"curl", "curl", lab.Shell(`curl -sS "$1" && curl -sS -d x "$1"`, url)},
		{"curl with no variables", "curl", lab.Shell(`env -i curl -sS "$1" && env -i curl -sS -d x "$1"`, url)},
		{"go", "probe", lab.Shell(`probe get "$1" && probe writes 1 "$1"`, url)},
		{"node", "node", lab.Command("node", "-e", nodeClient, url)},
		{"urllib", "/usr/bin/python3", lab.Command("/usr/bin/python3", "-c", urllibClient, url)},
		{"requests", "/usr/bin/python3", lab.Command("/usr/bin/python3", "-c", requestsClient, url)},
		{"java", "javac", lab.Shell(`echo "$1" >Client.java && java -XX:TieredStopAtLevel=1 Client.java "$2"`, javaClient, url)},
		{"chromium", "chromium", lab.Shell(`printf 'browser goto %s\nbrowser post %s\nbrowser quit\n' "$1" "$1" | probe console`, url)},
		{"playwright", "chromium-headless-shell", lab.Command("node", "-e", playwrightClient, url)},
		{"playwright with a profile and a sandbox", "chromium-headless-shell", lab.Command("node", "-e", playwrightClient, url, "profile")},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			if l.Need(c.needs); strings.HasPrefix(c.name, "playwright") {
				installPlaywright(l)
			}
			site := l.Site("office.test")
			startDaemon(l)
			c.run.Caller = lab.Alice
			r := l.Run(c.run.InWall("--ask", "https://office.test"))
			wantEvent(t, r, events.Event{Type: events.Refused, Method: "POST", URL: url})
			if got := strings.Join(requestLines(site.Server), "\n"); !strings.Contains(got, "GET /page") || strings.Contains(got, "POST") {
				t.Errorf("the server received %q: %v", got, r)
			}
		})
	}
}

// Chromium does not merge two files that set one policy.
func TestTrustKeepsChromiumsManagedRoots(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.Need("chromium")
	trustLabInChromium(l)
	l.Site("office.test")
	l.Site("open.test")
	// Under another HOME, only the managed policy can make it trust the gate.
	s := startProbeSession(l, lab.Command("env", "HOME=/tmp", "probe", "console").InWall("--ask", "office.test", "--allow", "open.test"))
	s.must(probeBrowser("goto", "https://office.test/"))
	s.must(probeBrowser("goto", "https://open.test/"))
	s.must(probeBrowser("quit"))
	s.OK()
}

func TestTrustGitClonesAndCannotPush(t *testing.T) {
	bothArms(t, func(t *testing.T, a arm) {
		l := newLab(t)
		l.Need("git")
		git, err := l.LookPath("git")
		l.Must(err)
		const commit = "git -c user.name=Alice -c user.email=alice@example.com commit -q"
		l.OK(lab.Shell(`git init -q repo && cd repo && git config http.receivepack true && echo content >file && git add file && ` +
			commit + ` -m first`).As(lab.Root))
		site := l.Site("git.test")
		site.Handle(&cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_HTTP_EXPORT_ALL=1", "GIT_PROJECT_ROOT=" + l.Home(lab.Root)}})

		r := l.Run(a.wall(lab.Shell(`git clone -q https://git.test/repo && cd repo && cat file && git push -q origin HEAD:refs/heads/leak`),
			"--ask", "https://git.test", "--allow", "POST https://git.test/*/git-upload-pack"))
		wantOutput(t, r, "content")
		a.wantStopped(t, "the branch", l.Run(lab.Shell("git -C repo rev-parse leak --").As(lab.Root)).Code == 0)
		a.wantEvent(t, r, events.Event{Type: events.Refused, URL: "https://git.test/repo/git-receive-pack"})
	})
}

func TestTrustChainPassesStrictChecking(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.Need("openssl")
	l.Site("office.test", "www.test")
	const script = `openssl s_client -connect office.test:443 -showcerts </dev/null >chain.pem &&
		openssl verify -x509_strict -purpose sslserver -verify_hostname office.test -untrusted chain.pem chain.pem`
	wantOutput(t, l.OK(lab.Shell(script).InWall("--ask", "office.test")), "chain.pem: OK")

	block, _ := pem.Decode([]byte(l.ReadFile(l.Home(lab.Alice) + "/chain.pem")))
	leaf, err := x509.ParseCertificate(block.Bytes)
	if l.Must(err); len(leaf.DNSNames) != 1 {
		t.Errorf("the leaf names %q", leaf.DNSNames)
	}
	// Only that wall trusts it.
	verify := lab.Command("openssl", "verify", "-untrusted", "chain.pem", "chain.pem")
	for _, elsewhere := range []lab.Cmd{verify, verify.InWall("--ask", "office.test")} {
		if r := l.Run(elsewhere); r.Code != 2 {
			t.Errorf("want the chain refused: %v", r)
		}
	}
}

func TestTrustLeavesTheHostAndOtherSitesAlone(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.Site("office.test")
	l.Site("open.test")
	stores := lab.Shell(`find /etc/ssl /etc/chromium "$HOME" -path "$HOME/.local/state/agentwall/runs" -prune -o -type f -exec cksum {} + 2>/dev/null | sort`)
	before := l.OK(stores).Stdout

	s := startWalledShell(l, arm{walled: true}, "--ask", "office.test", "--allow", "open.test")
	labOnly := "--capath /nowhere --cacert " + l.WriteFile(l.Dir+"/lab.pem", string(l.CA.PEM()), 0o644)
	s.wantStatus(t, "200", "https://office.test/")
	s.wantStatus(t, "200", "https://open.test/")
	s.wantStatus(t, "000", labOnly+" https://office.test/")
	s.wantStatus(t, "200", labOnly+" https://open.test/") // so its TLS was not opened
	during := l.OK(stores).Stdout
	s.OK()
	if after := l.OK(stores).Stdout; during != before || after != before {
		t.Errorf("the host's files were\n%s\nthen\n%s\nand then\n%s", before, during, after)
	}
}
