package main

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"agentwall/internal/cli/importer"
	"agentwall/internal/client/policyfile"
)

func importCommand() *cli.Command {
	return &cli.Command{
		Name:      "import",
		Usage:     "print Claude Code or sandbox-runtime settings as a policy",
		ArgsUsage: "FILE",
		Description: `What cannot be carried over is named on standard error, and in comments at the policy's end.
A FILE of - is standard input.

Example:
  agentwall import ~/.claude/settings.json > team.policy`,
		Action: func(c *cli.Context) error {
			if err := wantArgs(c, 1, 1); err != nil {
				return err
			}
			file := c.Args().First()
			if file == "-" {
				file = "/dev/stdin"
			}
			source, err := policyfile.ReadFile(file)
			if err != nil {
				return err
			}
			result, err := importer.Import(source.Name, source.Data)
			if err != nil {
				return err
			}
			if _, err := fmt.Fprint(c.App.Writer, result.Policy); err != nil {
				return err
			}
			for _, skipped := range result.Skipped {
				fmt.Fprintf(c.App.ErrWriter, "agentwall: not carried over: %s\n", skipped)
			}
			return nil
		},
	}
}
