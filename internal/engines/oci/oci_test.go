package oci

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agentwall/internal/engines"
)

func TestParse(t *testing.T) {
	for line, want := range map[string]string{
		"--root /run/x --log start --log-format json --systemd-cgroup create --bundle /b id": "create",
		"--log-format=json --log /l start id":                                                "start",
		"--version":                                                                          "",
		"--new-option value start id":                                                        "error",
	} {
		c, err := parse(strings.Fields(line))
		if err != nil {
			c.verb = "error"
		}
		if c.verb != want {
			t.Errorf("%s: got %q, want %q", line, c.verb, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("--root /r exec --process=/p id")
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Split(line, " ")
		c, err := parse(args)
		if err == nil && c.verb != "" && !slices.Equal(slices.Concat(c.global, []string{c.verb}, c.rest), args) {
			t.Errorf("%q became %+v", args, c)
		}
	})
}

func put(t *testing.T, file, text string) string {
	t.Helper()
	if err := replace(file, []byte(text)); err != nil {
		t.Fatal(err)
	}
	return file
}

func compact(t *testing.T, file string) string {
	t.Helper()
	var o object
	if err := engines.ReadJSON(file, &o); err != nil {
		t.Fatal(err)
	}
	text, _ := json.Marshal(o)
	return string(text)
}

func TestExecLosesRawSocketsAndKeepsTheRest(t *testing.T) {
	order := engines.Order{Env: []string{"A=ours"}}
	file := put(t, t.TempDir()+"/p", `{"new":18446744073709551615,"env":["A=1","B=2"],"capabilities":{"bounding":["CAP_NET_RAW","CAP_KILL"],"ambient":["CAP_NET_RAW"]}}`)
	if err := adjustExec(file, order); err != nil {
		t.Fatal(err)
	}
	if got, want := compact(t, file), `{"capabilities":{"bounding":["CAP_KILL"]},"env":["B=2","A=ours"],"new":18446744073709551615}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if err := adjustExec(put(t, file, `{"capabilities":{"bounding":["CAP_NET_ADMIN"]}}`), order); err == nil {
		t.Error("CAP_NET_ADMIN passed")
	}
}

func TestInstallKeepsDockersSettings(t *testing.T) {
	const theirs = `{"debug":true,"runtimes":{"kata":{"path":"/k"}}}`
	for _, saved := range []string{theirs, "\ufeff" + theirs + "\r\n"} {
		host := Host{Top: t.TempDir(), Docker: true, Podman: true}
		file := put(t, host.Top+dockerSettings, saved)
		for range 2 {
			if _, err := host.Install("/usr/bin/agentwall"); err != nil {
				t.Fatal(err)
			}
		}
		if got, want := compact(t, file), strings.Replace(theirs, `"kata"`, `"agentwall":{"path":"`+link+`"},"kata"`, 1); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if _, err := host.Uninstall(); err != nil {
			t.Fatal(err)
		}
		left, _ := filepath.Glob(host.Top + "/*/*/*/*agentwall*")
		if got := compact(t, file); got != theirs || len(left) > 0 {
			t.Errorf("after uninstall: %s, and %q", got, left)
		}
	}

	host := Host{Top: t.TempDir(), Docker: true}
	file := put(t, host.Top+dockerSettings, `{"debug":`)
	_, err := host.Install("/usr/bin/agentwall")
	if text, _ := os.ReadFile(file); err == nil || string(text) != `{"debug":` {
		t.Errorf("a torn file became %s: %v", text, err)
	}
}
