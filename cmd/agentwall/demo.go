package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"agentwall/internal/cli/demo"
	"agentwall/internal/client/terminal"
)

func demoCommand() *cli.Command {
	return &cli.Command{
		Name:  "demo",
		Usage: "show a misled agent without a wall and then in one, offline",
		Description: `A scripted agent obeys a note planted in an order, in a made-up home and on a private network that has no
way out. It leaks data and keys and edits ~/.bashrc, and in a wall it cannot. The demo needs no account,
changes nothing on the machine, and calls sudo unless you are root.

Example:
  agentwall demo`,
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: demo.AgentFlag, Hidden: true},
			&cli.BoolFlag{Name: demo.PlainFlag, Hidden: true},
		},
		Action: func(c *cli.Context) error {
			if err := wantArgs(c, 0, 0); err != nil {
				return err
			}
			colour := terminal.Colour(c.App.Writer) && !c.Bool(demo.PlainFlag)
			switch {
			case c.Bool(demo.AgentFlag):
				return demo.Agent(c.App.Writer)
			case os.Geteuid() != 0:
				return demo.Sudo(c.App.ErrWriter, colour)
			}
			err := demo.Run(c.App.Writer, colour)
			if stop, ok := errors.AsType[demo.Interrupted](err); ok {
				fmt.Fprintln(c.App.ErrWriter)
				return cli.Exit("", 128+int(stop))
			}
			return err
		},
	}
}
