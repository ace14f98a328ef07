package client

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"sync"

	"agentwall/internal/client/policyfile"
	"agentwall/internal/control"
	"agentwall/policy"
)

// sources is the policy as it was read at the start, and the way to read it again.
type sources struct {
	policyfile.Read
	spec policyfile.Spec
	mu   sync.Mutex // held while the files are read or written
}

func readSources(spec policyfile.Spec, home string) (*sources, error) {
	spec.Home, spec.Environ = home, os.Environ()
	read, err := spec.Read()
	if err != nil {
		return nil, err
	}
	return &sources{Read: read, spec: spec}, nil
}

func (s *sources) load() (*policy.Policy, error) { return policy.Load(s.Sources...) }

func (s *sources) wire() []control.Source { return toWire(s.Sources) }

// forget gives back the memory that checking a large policy took, once the supervisor has its own copy.
func (s *sources) forget() {
	size := 0
	for _, source := range s.Sources {
		size += len(source.Data)
	}
	if s.Sources = nil; size > 32<<10 {
		go debug.FreeOSMemory()
	}
}

func toWire(sources []policy.Source) []control.Source {
	out := make([]control.Source, len(sources))
	for i, source := range sources {
		out[i] = control.Source{Name: source.Name, Data: source.Data}
	}
	return out
}

// isDescriptor reports whether path names one of this process's descriptors.
func isDescriptor(path string) bool {
	_, ok := descriptorNamed(path)
	return ok || path == "/dev/stdin" || strings.HasPrefix(path, "/proc/self/")
}

func (s *sources) reread() *control.Sources {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, path := range s.Files {
		if isDescriptor(path) {
			return &control.Sources{Error: path + " was given to the command, and cannot be read again"}
		}
	}
	read, err := s.spec.Read()
	if err != nil {
		return &control.Sources{Error: err.Error()}
	}
	return &control.Sources{Policy: toWire(read.Sources)}
}

// remember appends rule to the user's own policy, and returns that file's path.
func (s *sources) remember(rule string) (string, error) {
	if s.spec.Home == "" {
		return "", errors.New("HOME is not set")
	}
	if _, err := policy.Load(policy.Source{Name: "the rule", Data: []byte(rule)}); err != nil || strings.ContainsAny(rule, "\r\n") {
		return "", fmt.Errorf("%q is not one rule", rule)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	path := policyfile.DefaultPath(s.spec.Home)
	// In place: a new file would take the read-only mount off the old one, in every running wall.
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	if err != nil {
		return "", err
	}
	defer f.Close()
	old, err := os.ReadFile(path)
	switch {
	case err != nil:
		return "", err
	case bytes.IndexByte(old, 0) >= 0:
		return "", fmt.Errorf("%s is UTF-16; save it as UTF-8", path)
	case len(old) > 0 && !bytes.HasSuffix(old, []byte("\n")):
		rule = "\n" + rule
	}
	if _, err := f.WriteString(rule + "\n"); err != nil {
		return "", err
	}
	return path, f.Close()
}
