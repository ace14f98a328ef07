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
		Usage:     "print the settings of Claude Code, sandbox-runtime, Codex or harden-runner as a policy",
		ArgsUsage: "FILE",
		Description: `What cannot be carried over, or comes out wider or narrower, is named on standard error, and in comments at
the policy's end. A FILE of - is standard input.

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
			for _, difference := range result.Differs {
				fmt.Fprintf(c.App.ErrWriter, "agentwall: not quite the same: %s\n", difference)
			}
			for _, skipped := range result.Skipped {
				fmt.Fprintf(c.App.ErrWriter, "agentwall: not carried over: %s\n", skipped)
			}
			return nil
		},
	}
}
