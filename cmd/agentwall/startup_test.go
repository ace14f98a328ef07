package main

import (
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// Each of a wall's processes would spend milliseconds and 6 MB on gopacket's tables.
func TestStartSkipsGopacketsTables(t *testing.T) {
	cmd := exec.Command("agentwall", "--version")
	cmd.Env = append(cmd.Environ(), "GODEBUG=inittrace=1")
	trace, err := cmd.CombinedOutput()
	started := func(path string) bool { return strings.Contains(string(trace), "init "+path+" ") }
	if err != nil || !started("github.com/google/gopacket") || started("github.com/google/gopacket/layers") {
		t.Errorf("%v: these packages started:\n%s", err, trace)
	}
}

// Only watch needs the terminal library, but every process starts it. Bytes stand in for time, which varies.
func TestTheTerminalLibraryStartsLightly(t *testing.T) {
	cmd := exec.Command("agentwall", "--version")
	cmd.Env = append(cmd.Environ(), "GODEBUG=inittrace=1")
	trace, err := cmd.CombinedOutput()
	total := 0
	for _, m := range regexp.MustCompile(`init github.com/(?:gdamore|clipperhouse|lucasb-eyer)/.* (\d+) bytes`).FindAllSubmatch(trace, -1) {
		bytes, _ := strconv.Atoi(string(m[1])) // the expression takes only digits
		total += bytes
	}
	if err != nil || total == 0 || total > 200<<10 {
		t.Errorf("%v: it allocates %d bytes as it starts:\n%s", err, total, trace)
	}
}
