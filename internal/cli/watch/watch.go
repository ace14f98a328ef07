// Package watch is one screen for all of a user's walls: their questions, denials and traffic.
//
// A board is the state, keys.go turns keys into orders, and view.go lays the board out in rows. Only this file talks to
// the terminal and to the walls.
package watch

import (
	"context"
	"fmt"
	"time"

	"github.com/gdamore/tcell/v3"

	"agentwall/events"
	"agentwall/internal/control"
	"agentwall/internal/failure"
)

const (
	pollEvery = 400 * time.Millisecond
	// drawEvery bounds the cost of a flood of events. A key is drawn at once.
	drawEvery = 100 * time.Millisecond
)

// A Wall is a running wall at one moment.
type Wall struct {
	Name      string // as Walls takes it, and as its events give it
	Status    control.Status
	Questions []control.Question
}

// Walls is the way to the user's walls. Its methods are called concurrently.
type Walls interface {
	// List returns the walls that answered, even if some failed.
	List() ([]Wall, error)
	// Follow passes on the events of every wall, present and to come, until show or a wall fails.
	Follow(show func(events.Event) error) error
	Answer(wall string, answer control.Answer) error
	// Allow adds a rule to a wall and, with save, to the file whose path it returns.
	Allow(wall, rule string, save bool) (file string, err error)
}

// Run shows the screen until the user quits or ctx ends.
func Run(ctx context.Context, walls Walls) error {
	screen, err := tcell.NewScreen()
	if err == nil {
		err = screen.Init()
	}
	if err != nil {
		return &failure.Error{Message: fmt.Sprintf("watch needs a terminal: %v", err), Hint: "in a script, use: agentwall events --follow, or agentwall pending --follow"}
	}
	defer screen.Fini()
	screen.EnablePaste()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	// The board belongs to this goroutine. Whatever waits for a wall does so aside, and sends a change.
	b, changes := new(board), make(chan func())
	change := func(f func()) {
		select {
		case changes <- f:
		case <-ctx.Done():
		}
	}
	go func() {
		for ; ctx.Err() == nil; time.Sleep(pollEvery) {
			list, err := walls.List()
			change(func() {
				if b.trouble = err; b.setWalls(list, time.Now()) {
					_ = screen.Beep() // the question is on the screen all the same
				}
			})
		}
	}()
	go func() {
		err := walls.Follow(func(e events.Event) error {
			change(func() { b.addEvent(e) })
			return ctx.Err()
		})
		change(func() { b.deaf = fmt.Errorf("denials are no longer followed: %w", err) })
	}()

	redraw := time.NewTicker(drawEvery)
	defer redraw.Stop()
	for stale := true; !b.quit; {
		select {
		case <-ctx.Done():
			return nil
		case f := <-changes:
			f()
			stale = true
		case <-redraw.C:
			if stale {
				draw(screen, b)
			}
			stale = false
		case event := <-screen.EventQ():
			switch event := event.(type) {
			case nil, *tcell.EventError:
				return nil // the terminal has gone
			case *tcell.EventResize:
				screen.Sync()
			case *tcell.EventPaste:
				b.pasting = event.Start()
			case *tcell.EventKey:
				if o := b.press(event, time.Now()); o != nil {
					go func() {
						done, err := o.carryOut(walls)
						change(func() { b.finish(o, done, err, time.Now()) })
					}()
				}
			}
			draw(screen, b)
		}
	}
	return nil
}

func draw(screen tcell.Screen, b *board) {
	screen.Clear()
	width, height := screen.Size()
	for y, r := range b.view(width, height, time.Now()) {
		screen.FillArea(0, y, width, 1, ' ', r.style)
		screen.PutStrStyled(0, y, r.text, r.style)
	}
	screen.Show()
}
