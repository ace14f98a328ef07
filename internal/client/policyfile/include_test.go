package policyfile

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"agentwall/policy"
)

// homeWith returns a Spec for the file "top", in a home that has those files.
func homeWith(t *testing.T, files map[string]string) Spec {
	home := t.TempDir()
	for name, text := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(home, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(home, name), []byte(text), 0o600))
	}
	return Spec{Home: home, Files: []string{home + "/top"}}
}

func TestInclude(t *testing.T) {
	s := homeWith(t, map[string]string{
		"top":         "\ufeffInclude my%20team/a # ours\r\nallow include.test\r\ninclude ~/common",
		"my team/a":   "include ../common\ndeny a.test",
		"common":      "deny common.test",
		"not/touched": "allow *",
	})
	if got := lines(t, s); !slices.Equal(got, []string{"allow include.test", "deny a.test", "deny common.test"}) {
		t.Errorf("got %q", got)
	}
	read, _ := s.Read()
	if want := []string{s.Home + "/top", s.Home + "/my team/a", s.Home + "/common"}; !slices.Equal(read.Files, want) {
		t.Errorf("the files to protect are %q, want %q", read.Files, want)
	}
}

func TestBadIncludes(t *testing.T) {
	files := map[string]string{"there": "\ninclude back", "back": "include alias", "typo": "include leaf\nalow a.test", "leaf": ""}
	for i := range maxIncludes + 1 {
		files[fmt.Sprint("chain", i)] = fmt.Sprint("include chain", i+1)
	}
	s := homeWith(t, files)
	must(t, os.Symlink("there", s.Home+"/alias"))
	must(t, syscall.Mkfifo(s.Home+"/fifo", 0o600))
	for line, want := range map[string][2]string{
		"include top":    {"top:1:", "loop"},
		"include there":  {"back:1:", "loop"},
		"include none":   {"top:1:", "no such file"},
		"include fifo":   {"top:1:", "not a regular file"},
		"include a b":    {"top:1:", "one file"},
		"include 100%":   {"top:1:", "bad escape"},
		"include typo":   {"typo:2:", "alow"},
		"include chain0": {"chain63:1:", "limited to 64"},
	} {
		must(t, os.WriteFile(s.Files[0], []byte(line), 0o600))
		read, err := s.Read()
		if err == nil {
			_, err = policy.Load(read.Sources...)
		}
		if err == nil || !strings.HasPrefix(err.Error(), s.Home+"/"+want[0]) || !strings.Contains(err.Error(), want[1]) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestACeilingRefusesInclude(t *testing.T) {
	source, err := ReadFile(homeWith(t, map[string]string{"top": "include other.policy"}).Files[0])
	must(t, err)
	if _, err := policy.Load(source); err == nil || !strings.Contains(err.Error(), "include has no place") {
		t.Errorf("got %v", err)
	}
}

func TestSave(t *testing.T) {
	path := t.TempDir() + "/new/policy"
	for _, rule := range []string{"allow a.test", "allow b.test", "allow a.test"} {
		must(t, Save(path, rule))
	}
	if Save(path, "allow c.test\nallow *") == nil {
		t.Error("two lines were saved")
	}
	if got, _ := os.ReadFile(path); string(got) != "allow a.test\nallow b.test\n" {
		t.Errorf("got %q", got)
	}
}
