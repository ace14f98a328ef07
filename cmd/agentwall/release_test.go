package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
)

// spellings lists each name of each command, alone and with each name of its flags. A flag that takes a value ends in "=".
func spellings() []string {
	var all []string
	for _, command := range commands() {
		for _, name := range command.Names() {
			all = append(all, name)
			for _, flag := range command.Flags {
				value := ""
				if described, ok := flag.(cli.DocGenerationFlag); ok && described.TakesValue() {
					value = "="
				}
				for _, flagName := range flag.Names() {
					all = append(all, name+" "+dashed(flagName)+value)
				}
			}
		}
	}
	return all
}

func TestReleasedCommandsAndFlagsRemain(t *testing.T) {
	released, err := os.ReadFile("testdata/released-flags")
	if err != nil || len(released) == 0 {
		t.Fatalf("no sample: %v", err)
	}
	today := spellings()
	for line := range strings.Lines(string(released)) {
		if line = strings.TrimSpace(line); !slices.Contains(today, line) {
			t.Errorf("%q is gone", line)
		}
	}
}
