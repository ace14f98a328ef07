package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/urfave/cli/v2"

	"agentwall/events"
	"agentwall/internal/client/terminal"
	"agentwall/internal/control"
	"agentwall/internal/control/registry"
	"agentwall/internal/report"
)

func eventsCommand() *cli.Command {
	return &cli.Command{
		Name:      "events",
		Usage:     "show the recent events of one wall, or of all yours",
		ArgsUsage: "[WALL]",
		Description: `With --follow it goes on until the wall ends. With no WALL it goes on until interrupted, and takes in new walls.

Examples:
  agentwall events w1
  agentwall events --follow --json`,
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "follow", Aliases: []string{"f"}, Usage: "wait for more"},
			&cli.BoolFlag{Name: "json", Usage: "print a JSON object a line"},
		},
		Action: func(c *cli.Context) error {
			if err := wantArgs(c, 0, 1); err != nil {
				return err
			}
			show := eventPrinter(c.App.Writer, c.Bool("json"))
			switch {
			case c.Args().Present():
				conn, err := findWall(c.Args().First())
				if err != nil {
					return err
				}
				return watchWall(conn, c.Bool("follow"), show)
			case c.Bool("follow"):
				return followWalls(show)
			default:
				return recentEvents(show)
			}
		},
	}
}

// eventPrinter returns a function that is safe for concurrent use.
func eventPrinter(w io.Writer, asJSON bool) func(events.Event) error {
	var mu sync.Mutex
	lines, colour := events.JSONLines(w), terminal.Colour(w)
	return func(e events.Event) error {
		mu.Lock()
		defer mu.Unlock()
		if asJSON {
			return lines.Write(e)
		}
		_, err := fmt.Fprintln(w, e.Time.Local().Format(time.TimeOnly), e.Wall, report.Line(e, colour))
		return err
	}
}

// watchWall shows a wall's events until it has no more, and closes conn.
func watchWall(conn *control.Conn, follow bool, show func(events.Event) error) error {
	defer conn.Close()
	_ = conn.Send(control.Message{Watch: &control.Watch{Follow: follow}}) // if it fails, Receive says why
	for {
		if !follow {
			_ = conn.SetReadDeadline(time.Now().Add(queryTimeout))
		}
		m, err := conn.Receive()
		switch {
		case m.Reply != nil || registry.Ended(err):
			return nil
		case err != nil:
			return fmt.Errorf("read events: %w", err)
		case m.Failure != nil:
			return m.Failure
		case m.Event != nil:
			if err := show(*m.Event); err != nil {
				return err
			}
		}
	}
}

func watchEntry(wall registry.Entry, follow bool, show func(events.Event) error) error {
	conn, err := wall.Dial()
	if err != nil {
		if registry.Ended(err) {
			return nil
		}
		return err
	}
	name := nameOf(wall)
	return watchWall(conn, follow, func(e events.Event) error {
		e.Wall = name
		return show(e)
	})
}

// recentEvents merges what every wall remembers, oldest first.
func recentEvents(show func(events.Event) error) error {
	walls, err := ownWalls()
	var all []events.Event
	for _, wall := range walls {
		err = errors.Join(err, watchEntry(wall, false, func(e events.Event) error {
			all = append(all, e)
			return nil
		}))
	}
	slices.SortStableFunc(all, func(a, b events.Event) int { return a.Time.Compare(b.Time) })
	for _, e := range all {
		if err := show(e); err != nil {
			return err
		}
	}
	return err
}

// followWalls follows every wall, present and to come, until something fails.
func followWalls(show func(events.Event) error) error {
	type result struct {
		wall registry.Entry
		err  error
	}
	following, done := map[registry.Entry]bool{}, make(chan result)
	rescan := time.NewTicker(250 * time.Millisecond)
	defer rescan.Stop()
	for {
		select {
		case r := <-done:
			if r.err != nil {
				return r.err
			}
			delete(following, r.wall)
		case <-rescan.C:
			walls, err := ownWalls()
			if err != nil {
				return err
			}
			for _, wall := range walls {
				if !following[wall] {
					following[wall] = true
					go func() { done <- result{wall, watchEntry(wall, true, show)} }()
				}
			}
		}
	}
}
