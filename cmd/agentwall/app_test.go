package main

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"agentwall/internal/lab/labtest"
)

func output(t *testing.T, args ...string) string {
	t.Helper()
	var out strings.Builder
	if err := newApp(nil, &out, &out).Run(append([]string{"agentwall"}, args...)); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestEveryCommandIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	manual := output(t, "manual")
	for _, command := range commands() {
		if command.Hidden {
			continue
		}
		if !strings.Contains(output(t, command.Name, "--help"), "Example") {
			t.Errorf("%s --help has no example", command.Name)
		}
		if !strings.Contains(string(page), "`"+command.Name) || !strings.Contains(manual, "agentwall "+command.Name) {
			t.Errorf("%s is missing from docs/commands.md or the manual page", command.Name)
		}
		for _, flag := range flagDocs(command) {
			if !regexp.MustCompile(`[^\w-]` + regexp.QuoteMeta(flag.name) + `[^\w-]`).Match(page) {
				t.Errorf("docs/commands.md lacks %s %s", command.Name, flag.name)
			}
		}
	}
}

func TestCompletionsParse(t *testing.T) {
	for _, shell := range []string{"bash", "zsh", "fish"} {
		t.Run(shell, func(t *testing.T) {
			labtest.NeedProgram(t, shell)
			check := exec.Command(shell, "-n")
			check.Stdin = strings.NewReader(output(t, "completion", shell))
			if out, err := check.CombinedOutput(); err != nil {
				t.Errorf("%v: %s", err, out)
			}
		})
	}
}

func TestBashCompletion(t *testing.T) {
	for line, want := range map[string]string{
		"relo":                            "reload",
		"run --fail":                      "--fail-on-deny",
		"run --use gemi":                  "gemini",
		"run --allow a.test : 22 --quie":  "--quiet",
		"run --name x -- sha256su":        "sha256sum",
		"run --quiet some-command --quie": "",
		"policy e":                        "edit",
		"layer r":                         "reset",
		"runtime u":                       "uninstall",
		"completion z":                    "zsh",
	} {
		script := output(t, "completion", "bash") + `COMP_WORDS=(agentwall ` + line + `)
COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _agentwall; printf %s "${COMPREPLY[0]}"`
		if got, err := exec.Command("bash", "-c", script).CombinedOutput(); string(got) != want || err != nil {
			t.Errorf("%s: %q, %v; want %q", line, got, err, want)
		}
	}
}
