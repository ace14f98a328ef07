package attach

import (
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"

	"agentwall/internal/control/registry"
)

func TestSlicePath(t *testing.T) {
	for slice, want := range map[string]string{
		"user-1000.slice": "user.slice/user-1000.slice",
		"ci":              "ci.slice",
		`a-b\x2dc-d`:      `a.slice/a-b\x2dc.slice/a-b\x2dc-d.slice`,
		"io-jobs":         "_io.slice/io-jobs.slice",
		"-.slice":         "",
		"a--b":            "",
		"../a":            "",
		".slice":          "",
	} {
		chain, err := slicePath(slice)
		if got := strings.Join(chain, "/"); got != want || (err == nil) != (want != "") {
			t.Errorf("%s: got %q, %v; want %q", slice, got, err, want)
		}
	}
}

func FuzzNames(f *testing.F) {
	f.Add("user-1000.slice")
	f.Add("user@1000.service")
	f.Add("..")
	f.Fuzz(func(t *testing.T, text string) {
		if err := registry.CheckName(defaultName(text)); err != nil {
			t.Error(err)
		}
		chain, _ := slicePath(text)
		for _, dir := range chain {
			if strings.Contains(dir, "/") || !strings.HasSuffix(dir, ".slice") {
				t.Errorf("%q leads through %q", text, dir)
			}
		}
	})
}

func TestCheckResolver(t *testing.T) {
	const resolved, nscd = "run/systemd/resolve/io.systemd.Resolve", "run/nscd/socket"
	for _, c := range []struct{ socket, nsswitch, nscdConf, want string }{
		{resolved, "hosts: files resolve [!UNAVAIL=return] dns\n", "", "resolved"},
		{resolved, "hosts:resolve[!UNAVAIL=return]", "", "resolved"},
		{resolved, "#hosts: resolve\nhosts: files dns # not resolve\npasswd: resolve\n", "", ""},
		{"run/other", "hosts: files resolve dns\n", "", ""},
		{nscd, "hosts: files dns\n", "\tenable-cache\thosts\tyes\n", "nscd"},
		{nscd, "hosts: files dns\n", "", "nscd"},
		{nscd, "hosts: files dns\n", "enable-cache passwd yes\nenable-cache hosts no\n", ""},
	} {
		err := CheckResolver(fstest.MapFS{
			c.socket:            {Mode: fs.ModeSocket},
			"etc/nsswitch.conf": {Data: []byte(c.nsswitch)},
			"etc/nscd.conf":     {Data: []byte(c.nscdConf)},
		})
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
