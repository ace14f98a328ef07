package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"
)

func manualCommand() *cli.Command {
	return &cli.Command{
		Name:        "manual",
		Usage:       "print the manual page",
		Description: "Example:\n  agentwall manual | man -l -",
		Hidden:      true,
		Action: func(c *cli.Context) error {
			writeManual(c.App.Writer, c.App)
			return nil
		},
	}
}

// roff escapes one line of text.
func roff(text string) string {
	return `\&` + strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "…", "...").Replace(text)
}

// writeProse sets the lines of a help text as paragraphs, and those that are indented as they are.
func writeProse(w io.Writer, text string) {
	for line := range strings.SplitSeq(text, "\n") {
		switch {
		case line == "":
			fmt.Fprintln(w, ".PP")
		case line[0] == ' ' || line[0] == '\t':
			fmt.Fprintf(w, ".nf\n%s\n.fi\n", roff(line))
		default:
			fmt.Fprintln(w, roff(line))
		}
	}
}

func writeManual(w io.Writer, app *cli.App) {
	list := func(title string, items ...[2]string) {
		fmt.Fprint(w, title)
		for _, item := range items {
			fmt.Fprintf(w, ".TP\n\\fB%s\\fR\n%s\n", roff(item[0]), roff(item[1]))
		}
	}
	fmt.Fprintf(w, ".TH AGENTWALL 1 \"\" \"agentwall %s\" \"User Commands\"\n.nh\n.ad l\n", app.Version)
	fmt.Fprintf(w, ".SH NAME\nagentwall \\- %s\n.SH SYNOPSIS\n%s\n.SH DESCRIPTION\n", app.Usage, roff(app.UsageText))
	writeProse(w, `A wall is one cgroup, one policy, and the kernel programs that enforce the one on the other.
What no rule allows is denied, and each denial is reported with the rule that would allow it.

A policy has a rule a line: allow, ask or deny, then any methods, a target and any options.
  use claude github
  example.com, *.example.org
  allow localhost:5432
  allow GET,HEAD https://docs.example.com/guide/**
  ask   https://backoffice.example.com
  deny  gist.github.com
  budget sent=50MB time=2h

`+app.Description)
	fmt.Fprintln(w, ".SH COMMANDS")
	for _, command := range app.VisibleCommands() {
		fmt.Fprintf(w, ".SS %s\n", roff(strings.TrimSpace("agentwall "+command.Name+" "+command.ArgsUsage)))
		fmt.Fprintf(w, "%s.\n.PP\n", roff(strings.ToUpper(command.Usage[:1])+strings.TrimSuffix(command.Usage[1:], ".")))
		writeProse(w, command.Description)
		for _, flag := range flagDocs(command) {
			list("", [2]string{strings.TrimSpace(flag.name + " " + flag.value), flag.usage})
		}
	}
	list(".SH EXIT STATUS\nrun exits as its command did, or with 128 plus the signal that killed it.\n",
		[2]string{"123", "With --fail-on-deny, the command succeeded but something was denied or refused."},
		[2]string{"124", "A budget ran out."},
		[2]string{"125", "agentwall failed or refused."},
		[2]string{"126", "The command could not be executed."},
		[2]string{"127", "The command was not found."})
	list(".SH ENVIRONMENT\n",
		[2]string{"AGENTWALL_SOCKET", "The daemon's socket, in place of /run/agentwall/daemon.sock."},
		[2]string{"NO_COLOR", "If not empty, turns colour off."},
		[2]string{"XDG_STATE_HOME", "Takes the place of ~/.local/state."})
	list(".SH FILES\n",
		[2]string{"~/.config/agentwall/policy", "The user's rules, read unless --policy is given."},
		[2]string{"~/.config/agentwall/projects/", "Each project's rules, read beside the user's. agentwall policy path lists the files in force."},
		[2]string{"~/.local/state/agentwall/", "The records of runs, each project's layer of the home, and files that were set aside."},
		[2]string{"/etc/agentwall/ceiling", "The most that a wall started by the daemon may allow."},
		[2]string{"/etc/agentwall/containers/", "The policies that containers can name."})
}
