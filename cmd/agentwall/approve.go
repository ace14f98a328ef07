package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"agentwall/internal/control"
	"agentwall/internal/control/registry"
	"agentwall/internal/failure"
)

func approveCommand() *cli.Command {
	return &cli.Command{
		Name:        "approve",
		Usage:       "let held requests through",
		ArgsUsage:   "ID…",
		Description: "agentwall pending lists the IDs.\n\nExample:\n  agentwall approve w1-k3x9qa",
		Flags:       []cli.Flag{&cli.BoolFlag{Name: "standing", Usage: "also pass like requests, for the rest of the run"}},
		Action: func(c *cli.Context) error {
			return answerEach(c, control.Answer{Approve: true, Standing: c.Bool("standing")})
		},
	}
}

func refuseCommand() *cli.Command {
	return &cli.Command{
		Name:        "refuse",
		Usage:       "turn held requests away",
		ArgsUsage:   "ID…",
		Description: "agentwall pending lists the IDs.\n\nExample:\n  agentwall refuse --reason 'open a pull request instead' w1-k3x9qa",
		Flags:       []cli.Flag{&cli.StringFlag{Name: "reason", Usage: "tell the agent `TEXT`"}},
		Action:      func(c *cli.Context) error { return answerEach(c, control.Answer{Reason: c.String("reason")}) },
	}
}

// answerEach gives one answer to each ID, and goes on past one that is no longer waiting.
func answerEach(c *cli.Context, answer control.Answer) error {
	if err := cmp.Or(wantArgs(c, 1, -1), wantFlagsFirst(c)); err != nil {
		return err
	}
	var failed []error
	for _, answer.ID = range c.Args().Slice() {
		wall, err := holderOf(answer.ID)
		if err == nil {
			_, err = tellWall(wall, control.Message{Answer: &answer})
		}
		failed = append(failed, err)
	}
	return errors.Join(failed...)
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
