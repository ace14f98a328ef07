package main

import (
	"context"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"agentwall/internal/cli/starter"
)

// toolPatience is how long init waits for the package tools, which it asks all at once.
const toolPatience = 10 * time.Second

func initCommand() *cli.Command {
	return &cli.Command{
		Name:  "init",
		Usage: "print a starting policy for your package registries and git remotes",
		Description: `Asks npm, Go, pip, cargo and apt, where installed, which registries they are configured for, and git for
the remotes of this directory. It uses no network, writes no file, and prints no user name, token or path.

Example:
  mkdir -p ~/.config/agentwall && agentwall init >> ~/.config/agentwall/policy`,
		Action: func(c *cli.Context) error {
			if err := wantArgs(c, 0, 0); err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(c.Context, toolPatience)
			defer cancel()
			_, err := fmt.Fprint(c.App.Writer, starter.Policy(ctx))
			return err
		},
	}
}
