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
	switch flag := slices.IndexFunc(c.Args().Slice(), func(arg string) bool { return len(arg) > 1 && arg[0] == '-' }); {
	case c.NArg() < least:
		problem = "missing argument"
	case most < 0 || c.NArg() <= most:
		return nil
	case flag >= 0:
		problem = fmt.Sprintf("flags such as %s come before the arguments", report.Escape(c.Args().Get(flag)))
	default:
		problem = fmt.Sprintf("unexpected argument %q", c.Args().Get(most))
	}
	return &failure.Error{Message: problem, Hint: strings.TrimSpace("usage: " + c.Command.HelpName + " " + c.Command.ArgsUsage)}
}

func wantRoot(c *cli.Context) error {
	if os.Geteuid() == 0 {
		return nil
	}
	return &failure.Error{Message: c.Command.HelpName + " needs root", Hint: "run it with sudo"}
}
