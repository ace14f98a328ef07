package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"agentwall/internal/control"
	"agentwall/internal/control/registry"
	"agentwall/internal/failure"
)

func approveCommand() *cli.Command {
	return answerCommand("approve", "let one held request through", true)
}

func refuseCommand() *cli.Command {
	return answerCommand("refuse", "turn one held request away", false)
}

func answerCommand(name, usage string, approve bool) *cli.Command {
	return &cli.Command{
		Name:        name,
		Usage:       usage,
		ArgsUsage:   "ID",
		Description: "agentwall pending lists the IDs.\n\nExample:\n  agentwall " + name + " w1-k3x9qa",
		Action: func(c *cli.Context) error {
			if err := wantArgs(c, 1, 1); err != nil {
				return err
			}
			id := c.Args().First()
			wall, err := holderOf(id)
			if err == nil {
				_, err = tellWall(wall, control.Message{Answer: &control.Answer{ID: id, Approve: approve}})
			}
			return err
		},
	}
}

// holderOf finds the wall that holds a request. An ID is the wall's name, a dash and a random suffix, but root sees
// several users' walls of one name.
func holderOf(id string) (string, error) {
	walls, err := ownWalls()
	if err != nil {
		return "", err
	}
	name := id[:max(strings.LastIndexByte(id, '-'), 0)]
	walls = slices.DeleteFunc(walls, func(e registry.Entry) bool { return e.Name != name })
	if len(walls) == 1 {
		return walls[0].Qualified(), nil
	}
	for _, wall := range walls {
		reply, _ := askEntry(wall, control.Message{Pending: &control.Empty{}})
		if reply != nil && slices.ContainsFunc(reply.Pending, func(q control.Question) bool { return q.ID == id }) {
			return wall.Qualified(), nil
		}
	}
	return "", &failure.Error{Message: fmt.Sprintf("no request %.80q is waiting", id), Hint: "agentwall pending lists those that are"}
}
