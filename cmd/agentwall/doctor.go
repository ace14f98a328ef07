package main

import (
	"github.com/urfave/cli/v2"

	"agentwall/internal/cli/doctor"
	"agentwall/internal/client/terminal"
)

func doctorCommand() *cli.Command {
	return &cli.Command{
		Name:  "doctor",
		Usage: "say what this machine supports, and how to mend the rest",
		Description: `Checks the kernel, cgroup2, your privilege, the daemon, the resolver, Landlock and your policy, and
starts a trial wall if that needs no password. It contacts nothing but your proxy, if you have one.

Exits 0 if you can start a wall, and 1 if not.

Example:
  agentwall doctor`,
		Action: func(c *cli.Context) error {
			if err := wantArgs(c, 0, 0); err != nil {
				return err
			}
			report := doctor.Examine(c.Context, c.App.Version)
			report.Print(c.App.Writer, terminal.Colour(c.App.Writer))
			if !report.Ready() {
				return cli.Exit("", 1)
			}
			return nil
		},
	}
}
