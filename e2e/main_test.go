// Package e2e tests the agentwall binary in a lab, with real clients.
//
// Tests named TestGuard… also run on older kernels in a virtual machine. They may use only the probe and what
// scripts/vmrun puts in its image: curl, python3-minimal, ssh, bubblewrap and the base system.
package e2e

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"agentwall/internal/lab"
	"agentwall/internal/lab/labtest"
	"agentwall/internal/lab/offline"
)

// buildDir holds the programs that the tests compile.
var buildDir string

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "probe" {
		os.Exit(runProbe(os.Args[1:]))
	}
	offline.Enter()
	var err error
	if buildDir, err = os.MkdirTemp("", "agentwall-e2e-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer func() { _ = os.RemoveAll(buildDir) }()
	m.Run()
}

// agentwallBinary returns the binary under test: $AGENTWALL_BIN, or else one built now.
var agentwallBinary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("AGENTWALL_BIN"); path != "" {
		return filepath.Abs(path)
	}
	return compile("agentwall", "env", "CGO_ENABLED=0", "go", "build", "-C", "../cmd/agentwall")
})

// compile runs a compiler with "-o PATH" added, and returns that path.
func compile(name string, compiler ...string) (string, error) {
	path := filepath.Join(buildDir, name)
	if out, err := exec.Command(compiler[0], append(compiler[1:], "-o", path)...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", name, err, out)
	}
	return path, os.Chmod(path, 0o755)
}

// newLab returns a lab with agentwall and probe on its PATH. The caller decides on t.Parallel.
func newLab(t testing.TB) *labtest.Lab {
	t.Helper()
	return newLabWith(t, nil)
}

// newLabWith is newLab with more programs, by name.
func newLabWith(t testing.TB, more map[string]string) *labtest.Lab {
	t.Helper()
	labtest.NeedRoot(t)
	agentwall, err := agentwallBinary()
	if err != nil {
		t.Fatal(err)
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	programs := map[string]string{"agentwall": agentwall, "probe": self}
	maps.Copy(programs, more)
	return labtest.New(t, lab.Config{Programs: programs})
}
