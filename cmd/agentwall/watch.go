package main

import (
	"cmp"
	"errors"
	"os/signal"
	"slices"
	"sync"
	"syscall"

	"github.com/urfave/cli/v2"

	"agentwall/events"
	"agentwall/internal/cli/watch"
	"agentwall/internal/control"
)

func watchCommand() *cli.Command {
	return &cli.Command{
		Name:  "watch",
		Usage: "show all your walls on one screen: answer questions, allow what was denied, see traffic",
		Description: `The last line lists the keys for the selected row.

Example:
  agentwall watch`,
		Action: func(c *cli.Context) error {
			if err := cmp.Or(wantArgs(c, 0, 0), refuseInsideWall()); err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(c.Context, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			return watch.Run(ctx, liveWalls{})
		},
	}
}

// liveWalls is the caller's running walls, as watch.Walls.
type liveWalls struct{}

func (liveWalls) List() ([]watch.Wall, error) {
	entries, err := ownWalls()
	walls, errs := make([]watch.Wall, len(entries)), make([]error, len(entries))
	var wg sync.WaitGroup
	for i, entry := range entries {
		wg.Go(func() {
			var reply *control.Reply
			if reply, errs[i] = askEntry(entry, control.Message{Status: &control.Empty{}}); reply == nil || reply.Status == nil {
				return
			}
			walls[i] = watch.Wall{Name: nameOf(entry), Status: *reply.Status}
			if reply.Status.Pending == 0 {
				return
			}
			if reply, errs[i] = askEntry(entry, control.Message{Pending: &control.Empty{}}); reply != nil {
				walls[i].Questions = reply.Pending
			}
		})
	}
	wg.Wait()
	return slices.DeleteFunc(walls, func(w watch.Wall) bool { return w.Name == "" }), cmp.Or(err, errors.Join(errs...))
}

func (liveWalls) Follow(show func(events.Event) error) error { return followWalls(show) }

func (liveWalls) Answer(wall string, answer control.Answer) error {
	_, err := tellWall(wall, control.Message{Answer: &answer})
	return err
}

func (liveWalls) Allow(wall, rule string, save bool) (file string, err error) {
	if save {
		_, file, err = changeAndSave(wall, rule)
	} else {
		_, err = tellWall(wall, control.Message{Change: &control.Change{Rule: rule}})
	}
	return file, err
}
