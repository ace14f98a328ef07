package policyfile

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agentwall/policy"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func lines(t *testing.T, s Spec) []string {
	t.Helper()
	read, err := s.Read()
	must(t, err)
	p, err := policy.Load(read.Sources...)
	must(t, err)
	return p.Lines()
}

func TestAPipeIsReadOnceAndAFileAfresh(t *testing.T) {
	r, w, err := os.Pipe()
	must(t, err)
	defer r.Close()
	fmt.Fprint(w, "deny piped.test")
	w.Close()
	file := filepath.Join(t.TempDir(), "policy")
	s := New()
	s.Files = []string{fmt.Sprintf("/dev/fd/%d", r.Fd()), file}
	for _, rule := range []string{"allow a.test", "allow b.test"} {
		must(t, os.WriteFile(file, []byte(rule), 0o600))
		if got := lines(t, s); !slices.Equal(got, []string{"deny piped.test", rule}) {
			t.Errorf("got %q", got)
		}
	}
	if read, _ := s.Read(); !slices.Equal(read.Files, []string{file}) {
		t.Errorf("files: %q", read.Files)
	}
}

func TestHome(t *testing.T) {
	home := t.TempDir()
	must(t, os.MkdirAll(filepath.Dir(DefaultPath(home)), 0o700))
	must(t, os.WriteFile(DefaultPath(home), []byte("unix:~/a.sock"), 0o600))
	if got := lines(t, Spec{Home: home, Environ: []string{"HOME=/root"}}); !slices.Equal(got, []string{"allow unix:" + home + "/a.sock"}) {
		t.Errorf("got %q", got)
	}
	t.Chdir(home)
	for _, relative := range []string{"", "."} {
		if got := lines(t, Spec{Home: relative}); len(got) > 0 {
			t.Errorf("read %q from the working directory", got)
		}
	}
	must(t, os.Remove(DefaultPath(home)))
	must(t, os.Symlink("gone", DefaultPath(home)))
	if _, err := (Spec{Home: home}).Read(); err == nil {
		t.Error("a dangling link was taken for no file")
	}
}

func TestBadFiles(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/huge", nil, 0o600))
	must(t, os.Truncate(dir+"/huge", 1<<32))
	for file, want := range map[string]string{dir: "is a directory", dir + "/none": "no such file", dir + "/huge": "8 MiB", "/dev/zero": "8 MiB", "": "empty"} {
		if _, err := (Spec{Files: []string{file}}).Read(); err == nil || !strings.HasPrefix(err.Error(), file) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", file, err)
		}
	}
}

func TestAProjectPolicyThatCannotBeLookedFor(t *testing.T) {
	s := Spec{Home: t.TempDir()}
	must(t, os.Symlink(".config", s.Home+"/.config"))
	if s.FindProject() == nil {
		t.Error("it was taken for no policy")
	}
	if s.Files = []string{"named"}; s.FindProject() != nil || s.Project.Dir == "" {
		t.Errorf("it stopped a run that names its policy, in %+v", s.Project)
	}
}
