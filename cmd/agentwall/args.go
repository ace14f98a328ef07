package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"agentwall/internal/failure"
	"agentwall/internal/report"
)

// wantArgs refuses too few or too many arguments. A negative most means any number.
func wantArgs(c *cli.Context, least, most int) error {
	problem := ""
	switch {
	case c.NArg() < least:
		problem = "missing argument"
	case most < 0 || c.NArg() <= most:
		return nil
	case wantFlagsFirst(c) != nil:
		return wantFlagsFirst(c)
	default:
		problem = fmt.Sprintf("unexpected argument %q", c.Args().Get(most))
	}
	return misuse(c, problem)
}

// wantFlagsFirst refuses an argument that looks like a flag.
func wantFlagsFirst(c *cli.Context) error {
	if i := slices.IndexFunc(c.Args().Slice(), func(arg string) bool { return len(arg) > 1 && arg[0] == '-' }); i >= 0 {
		return misuse(c, fmt.Sprintf("flags such as %s come before the arguments", report.Escape(c.Args().Get(i))))
	}
	return nil
}

func misuse(c *cli.Context, problem string) error {
	return &failure.Error{Message: problem, Hint: strings.TrimSpace("usage: " + c.Command.HelpName + " " + c.Command.ArgsUsage)}
}

func wantRoot(c *cli.Context) error {
	if os.Geteuid() == 0 {
		return nil
	}
	return &failure.Error{Message: c.Command.HelpName + " needs root", Hint: "run it with sudo"}
}
