package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agentwall/events"
	"agentwall/internal/lab"
	"agentwall/internal/lab/labtest"
)

// The values are good for nothing.
const (
	ourKey     = "sk_test_OURS0123456789abcdefghijklmn"
	ourNextKey = "sk_test_NEXT0123456789abcdefghijklmn"
	theirKey   = "sk_test_THEIRS23456789abcdefghijklmn"
)

func keyFlags(options ...string) []string {
	return []string{"--allow", "api.test", "--secret", strings.Join(append([]string{"KEY https://api.test"}, options...), " ")}
}

func startShell(l *labtest.Lab, c lab.Cmd) *walledShell {
	l.T.Helper()
	c.Interactive = true
	s := &walledShell{Process: l.Start(c)}
	s.run("true")
	return s
}

func lastRequest(srv *lab.Server) (r lab.Record) {
	if all := srv.Received(lab.Request); len(all) > 0 {
		r = all[len(all)-1]
	}
	return r
}

func basic(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

// wantNowhere checks that no value is in what a run printed or reported.
func wantNowhere(t *testing.T, r lab.Result, values ...string) {
	t.Helper()
	for _, value := range values {
		if all := fmt.Sprintf("%s %s %+v %+v", r.Stdout, r.Stderr, r.Events, r.Summary); strings.Contains(all, value) {
			t.Errorf("%s is in the output or the events: %s", value, all)
		}
	}
}

func TestSecretIsSwappedInCredentialHeadersAlone(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	api, other := l.Site("api.test"), l.Site("other.test")
	s := startShell(l, lab.Command("sh").With("KEY="+ourKey).InWall(append(keyFlags("header=X-Auth"), "--allow", "GET other.test", "--log-allowed")...))
	placeholder := s.run(`printf %s "$KEY"`)
	if len(placeholder) != len(ourKey) || !strings.HasPrefix(placeholder, "sk_test_") || strings.Contains(placeholder, "OURS") {
		t.Fatalf("the placeholder is %q", placeholder)
	}
	for version, proto := range map[string]string{"--http1.1": "HTTP/1.1", "--http2": "HTTP/2.0"} {
		for _, c := range []struct{ args, header, want string }{
			{`-H "Authorization: Bearer $KEY"`, "Authorization", "Bearer " + ourKey},
			{`-u "$KEY:"`, "Authorization", basic(ourKey, "")},
			{`-u "x-access-token:$KEY"`, "Authorization", basic("x-access-token", ourKey)},
			{`-H "x-api-key: $KEY"`, "X-Api-Key", ourKey},
			{`-H "x-goog-api-key: $KEY"`, "X-Goog-Api-Key", ourKey},
			{`-H "api-key: $KEY"`, "Api-Key", ourKey},
			{`-H "PRIVATE-TOKEN: $KEY"`, "Private-Token", ourKey},
			{`-H "x-auth: $KEY"`, "X-Auth", ourKey},
			{`-H "X-Note: $KEY"`, "X-Note", placeholder},
			{`-b session=theirs`, "Cookie", ""},
		} {
			s.wantStatus(t, "200", version+" "+c.args+" https://api.test/")
			if got := lastRequest(api.Server); got.Header.Get(c.header) != c.want || got.Proto != proto {
				t.Errorf("curl %s %s sent %s with %v", version, c.args, got.Proto, got.Header)
			}
		}
	}
	s.wantStatus(t, "200", `-d "$KEY" "https://api.test/$KEY?key=$KEY"`)
	if got := lastRequest(api.Server); got.Data != placeholder || got.URI != "/"+placeholder+"?key="+placeholder {
		t.Errorf("outside a header the server got %v", got)
	}
	for url, site := range map[string]*lab.Site{"http://api.test/": api, "https://other.test/": other} {
		s.wantStatus(t, "200", `-H "x-api-key: $KEY" `+url)
		if got := lastRequest(site.Server).Header.Get("X-Api-Key"); got != placeholder {
			t.Errorf("%s got %q", url, got)
		}
	}

	api.HandleFunc(serveWebSocket)
	s.run(`curl -s -m 1 --http1.1 -H 'Connection: Upgrade' -H 'Upgrade: websocket' -H "Authorization: Bearer $KEY" https://api.test/live`)
	if got := lastRequest(api.Server); got.Header.Get("Upgrade") != "websocket" || got.Header.Get("Authorization") != "Bearer "+ourKey {
		t.Errorf("the upgrade had %v", got.Header)
	}
	r := s.OK()
	wantNoDenial(t, r)
	wantNowhere(t, r, ourKey)
}

func TestSecretKeepsOtherCredentialsOut(t *testing.T) {
	bothArms(t, func(t *testing.T, a arm) {
		l := newLab(t)
		api := l.Site("api.test")
		s := startShell(l, a.wall(lab.Command("sh").With("KEY="+ourKey, "THEIRS="+theirKey), append(keyFlags(), "--audit")...))
		for i, args := range []string{
			`-H "Authorization: Bearer $THEIRS" https://api.test/N`,
			`-H "Authorization: Bearer $THEIRS" http://api.test/N`,
			`-H "Authorization: Bearer $KEY" -H "x-api-key: $THEIRS" https://api.test/N`,
			`--http1.1 -H "x-api-key: $KEY" -H "x-api-key: $THEIRS" https://api.test/N`,
			`-H "X_Api_Key: $THEIRS" https://api.test/N`,
			`-u "$THEIRS:$KEY" https://api.test/N`,
			`-H "x-api-key: $KEY" "https://api.test/N?a=1&access%5Ftoken=$THEIRS"`,
			`-X TRACE -H "x-api-key: $KEY" https://api.test/N`,
		} {
			mark := fmt.Sprintf("/attempt-%d-", i)
			status := s.status(strings.Replace(args, "/N", mark, 1))
			a.wantStopped(t, args, api.Saw(mark))
			if a.walled && status != "403 foreign_credential" && !strings.Contains(args, "TRACE") {
				t.Errorf("%s: %s", args, status)
			}
		}
		s.wantStatus(t, "200", "https://api.test/public")
		r := s.OK()
		a.wantEvent(t, r, events.Event{Reason: "foreign_credential", Host: "api.test", Comm: "curl"})
		wantNowhere(t, r, ourKey, theirKey)
	})
}

func TestSecretWithForeignAllowed(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	api := l.Site("api.test")
	l.OK(lab.Shell(`curl -fsS -b a=b -H "x-api-key: $KEY" -H "api-key: $1" https://api.test/`, theirKey).
		With("KEY=" + ourKey).InWall(keyFlags("foreign=allow")...))
	if got := lastRequest(api.Server).Header; got.Get("X-Api-Key") != ourKey || got.Get("Api-Key") != theirKey || got.Get("Cookie") != "a=b" {
		t.Errorf("the server got %v", got)
	}
}

// search prints what it finds of a dummy key in the processes and files that it can read. Its own text has no match.
const search = `cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | grep -aoh 'sk_test_[ON][UE][RX][ST]'; ` +
	`grep -raohs 'sk_test_[ON][UE][RX][ST]' "$HOME" /run -D skip; true`

func TestSecretIsFoundNowhere(t *testing.T) {
	bothArms(t, func(t *testing.T, a arm) {
		l := newLab(t)
		for _, user := range []lab.User{lab.Alice, lab.Root} {
			c := lab.Shell(search, "--token="+ourKey).As(user).With("KEY="+ourKey, "COPY=https://me:"+ourKey+"@api.test")
			r := l.OK(a.wall(c, keyFlags()...))
			a.wantStopped(t, "the value, for "+string(user), strings.Contains(r.Stdout, "sk_test_OURS"))
			if r := l.OK(lab.Shell(`grep -rl "$1" "$HOME"; true`, ourKey).As(user)); r.Stdout != "" {
				t.Errorf("the value is in the run's record: %s", r.Stdout)
			}
		}
	})
}

func TestSecretFromAFile(t *testing.T) {
	bothArms(t, func(t *testing.T, a arm) {
		l := newLab(t)
		api, home := l.Site("api.test"), l.Home(lab.Alice)
		file := l.WriteFile(home+"/.config/shop/key", "\ufeff"+ourKey+"\r\n", 0o600)
		l.WriteFile(home+"/.config/shop/settings", "kept", 0o600)
		s := startShell(l, a.wall(lab.Command("sh"), keyFlags("from=~/.config/shop/key")...))
		step := func(key string) {
			t.Helper()
			a.wantStopped(t, "the file", strings.Contains(s.run(search), key[:12]))
			s.wantStatus(t, "200", `-H "x-api-key: $KEY" https://api.test/`)
			if got := lastRequest(api.Server).Header.Get("X-Api-Key"); a.walled && got != key {
				t.Errorf("the server got %q, want %q", got, key)
			}
		}
		step(ourKey)
		next := l.WriteFile(file+".new", ourNextKey, 0o600)
		a.wantStopped(t, "the file that is about to replace it", strings.Contains(s.run(search), ourNextKey[:12]))
		l.Must(os.Rename(next, file))
		step(ourNextKey)
		if got := s.run("cat .config/shop/settings"); got != "kept" {
			t.Errorf("the file beside it reads %q", got)
		}
		s.run("mv .config/shop .config/old; mv .config old")
		_, err := os.Stat(file)
		a.wantStopped(t, "the move of its directory", err != nil)

		if a.walled {
			l.Must(os.Remove(file))
			s.wantStatus(t, "502 secret_unavailable", `-H "x-api-key: $KEY" https://api.test/`)
		}
	})
}

func TestSecretIsOneWallsOwn(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	api := l.Site("api.test")
	startDaemon(l)
	alice := startShell(l, viaDaemon(lab.Command("sh").With("KEY="+ourKey), lab.Alice, keyFlags()...))
	placeholder := alice.run(`printf %s "$KEY"`)
	borrow := curl("-H", "x-api-key: "+placeholder, "https://api.test/")
	l.OK(borrow.As(lab.Bob))
	l.OK(viaDaemon(borrow, lab.Bob, "--allow", "GET api.test"))
	l.OK(viaDaemon(borrow.With("KEY="+theirKey), lab.Bob, keyFlags()...))
	file := l.WriteFile(l.Home(lab.Alice)+"/key", ourKey, 0o600)
	wantRefusal(t, l.Run(viaDaemon(borrow, lab.Bob, keyFlags("from="+file)...)), "permission denied")
	if api.Saw(ourKey) {
		t.Errorf("bob used alice's key: %v", api.Received(lab.Request))
	}
	alice.wantStatus(t, "200", `-H "x-api-key: $KEY" https://api.test/`)
	if !api.Saw(ourKey) || strings.Contains(l.ReadFile(daemonLog(l)), ourKey) {
		t.Error("want the key at the server, and not in the daemon's log")
	}
}

func TestSecretGoesToNoListenerInTheWall(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.Need("python3")
	outside := l.Host.Server("127.0.0.1")
	l.Must(outside.HTTP(4000))
	s := startShell(l, lab.Command("sh").With("KEY="+ourKey).InWall(
		"--allow", "http://localhost:4000,http://localhost:4001", "--secret", "KEY http://localhost:4000 http://localhost:4001"))
	s.wantStatus(t, "200", `-H "x-api-key: $KEY" http://localhost:4000/`)
	if !outside.Saw(ourKey) {
		t.Error("the listener outside got no key")
	}
	s.run(`python3 -m http.server -b 127.0.0.1 4001 >/dev/null 2>&1 &`)
	l.Eventually("the listener inside", func() bool { return s.status("http://127.0.0.1:4001/") == "200" })
	s.wantStatus(t, "403 listener_in_wall", `-H "x-api-key: $KEY" http://127.0.0.1:4001/`)
}

func TestSecretWithRealClients(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.Need("git", "npm", "gh")
	site := l.Site("api.test", "api.github.com")
	site.HandleFunc(func(w http.ResponseWriter, r *http.Request) {
		switch accepted := []string{"Bearer " + ourKey, "token " + ourKey, basic("oauth2", ourKey)}; {
		case !slices.Contains(accepted, r.Header.Get("Authorization")):
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/repo/info/refs":
			fmt.Fprintln(w, strings.Repeat("a", 40)+"\trefs/heads/private")
		case r.URL.Path == "/repo/HEAD":
			http.NotFound(w, r)
		default:
			fmt.Fprint(w, `{"username":"npm-user","login":"gh-user"}`)
		}
	})
	l.WriteFile(l.Home(lab.Alice)+"/.npmrc", "registry=https://api.test/\nupdate-notifier=false\n//api.test/:_authToken=${KEY}\n", 0o600)
	r := l.OK(lab.Shell(`git ls-remote "https://oauth2:$KEY@api.test/repo" && npm whoami && gh api user`).
		With("KEY="+ourKey, "GH_TOKEN="+ourKey, "GH_NO_UPDATE_NOTIFIER=1").
		InWall(append(keyFlags(), "--allow", "api.github.com", "--secret", "GH_TOKEN https://api.github.com")...))
	wantOutput(t, r, "refs/heads/private", "npm-user", "gh-user")
	wantNoDenial(t, r)
}

func TestSecretRefusals(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	home := l.Home(lab.Alice)
	l.WriteFile(home+"/two", ourKey+"\n"+ourNextKey, 0o600)
	l.Must(os.Link(l.WriteFile(home+"/linked", ourKey, 0o600), home+"/link"))
	for want, c := range map[string]lab.Cmd{
		"export KEY":          lab.Command("true").InWall(keyFlags()...),
		"not printable":       lab.Command("true").With("KEY=" + ourKey + "\x01").InWall(keyFlags()...),
		"no such file":        lab.Command("true").InWall(keyFlags("from=missing")...),
		"more than one line":  lab.Command("true").InWall(keyFlags("from=two")...),
		"hard links":          lab.Command("true").InWall(keyFlags("from=linked")...),
		"not a regular file":  lab.Command("true").InWall(keyFlags("from=/proc/version")...),
		"cannot be in a ceil": lab.Agentwall("daemon", "--ceiling", l.WriteFile(l.Dir+"/ceiling", "secret KEY https://api.test", 0o644)),
	} {
		r := l.Run(c)
		wantRefusal(t, r, want)
		wantNowhere(t, r, ourKey)
	}

	rules := l.WriteFile(home+"/rules", "allow api.test\nsecret KEY https://api.test\n", 0o600)
	startShell(l, lab.Command("sh").With("KEY="+ourKey).InWall("--name", "w", "--policy", rules))
	l.WriteFile(rules, "allow api.test other.test\nsecret KEY https://other.test\n", 0o600)
	wantRefusal(t, l.Run(asAlice("reload", "w")), "fixed when it starts")
}

// The supervisor reads a secret's file on whichever thread is free.
func TestSupervisorKeepsNoThreadWithRootsFiles(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	s := startShell(l, lab.Command("sh").InWall())
	for range 10 { // meanwhile it sweeps, as root
		s.run("sleep 0.01")
	}
	l.Eventually("every thread to open files as alice", func() bool {
		threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", supervisorPIDs(l)[0]))
		l.Must(err)
		return len(threads) > 0 && !slices.ContainsFunc(threads, func(file string) bool {
			status, _ := os.ReadFile(file)
			return !strings.Contains(string(status), fmt.Sprintf("Uid:\t0\t0\t0\t%d\n", lab.Alice.ID()))
		})
	})
}

func TestSecretFileInTheProjectIsCoveredAgain(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	api := l.Site("api.test")
	file := l.WriteFile(l.Home(lab.Alice)+"/shop/key", ourKey, 0o600)
	c := lab.Command("sh").InWall(keyFlags("from=key")...)
	c.Dir = filepath.Dir(file)
	s := startShell(l, c)
	if got := s.run("cat key"); strings.Contains(got, ourKey) {
		t.Errorf("the file reads %q", got)
	}
	l.Must(os.Rename(l.WriteFile(file+".new", ourNextKey, 0o600), file))
	l.Eventually("the new cover", func() bool { return !strings.Contains(s.run("cat key"), ourNextKey) })
	s.wantStatus(t, "200", `-H "x-api-key: $KEY" https://api.test/`)
	if !api.Saw(ourNextKey) {
		t.Errorf("the server got %v", lastRequest(api.Server).Header)
	}
}
