package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/urfave/cli/v2"

	"agentwall/internal/engines"
	"agentwall/internal/engines/oci"
)

func runtimeCommand() *cli.Command {
	return &cli.Command{
		Name:      "runtime",
		Usage:     "register the runtime that walls containers with Docker and Podman (root)",
		ArgsUsage: "install | uninstall",
		Description: `Policies are files in /etc/agentwall/containers. The engines' other settings are kept.

Examples:
  agentwall runtime install
  docker run --runtime=agentwall --annotation 'agentwall.rules=allow example.com' IMAGE`,
		Action: func(c *cli.Context) error {
			if err := cmp.Or(wantArgs(c, 1, 1), wantRoot(c)); err != nil {
				return err
			}
			has := func(program string) bool { _, err := exec.LookPath(program); return err == nil }
			host := oci.Host{Docker: has("dockerd"), Podman: has("podman")}
			var notes []string
			self, err := os.Executable()
			switch verb := c.Args().First(); {
			case err != nil:
			case verb == "install":
				notes, err = host.Install(self)
			case verb == "uninstall":
				notes, err = host.Uninstall()
			default:
				err = fmt.Errorf("runtime takes install or uninstall, not %.80q", verb)
			}
			for _, note := range notes {
				fmt.Fprintln(c.App.ErrWriter, "agentwall:", note)
			}
			return err
		},
	}
}

func hookCommand() *cli.Command {
	return &cli.Command{
		Name:      "hook",
		Hidden:    true,
		Usage:     "wall a pod's container; the NRI plugin has runc call this",
		ArgsUsage: "ORDER",
		Action: func(c *cli.Context) error {
			var order engines.Order
			var state specs.State
			if err := errors.Join(json.Unmarshal([]byte(c.Args().First()), &order), json.NewDecoder(c.App.Reader).Decode(&state)); err != nil {
				return err
			}
			state.Status = specs.StateCreating // runtimes disagree on what to call this moment
			return engines.Raise(order, state)
		},
	}
}
