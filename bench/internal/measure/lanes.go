package measure

import (
	"cmp"
	"errors"

	"agentwall/bench/internal/load"
	"agentwall/bench/internal/result"
	"agentwall/bench/internal/rig"
	"agentwall/bench/internal/stats"
)

// A lane is one arm's part in one measure.
type lane struct {
	arm     *rig.Arm
	list    rig.Allowlist
	setting rig.Setting          // or nil
	cannot  string               // why it does not run, or has stopped
	samples map[string][]float64 // by row id
}

func (l *lane) add(row string, sample float64) { l.samples[row] = append(l.samples[row], sample) }

// lanes returns a lane for each arm. work may be empty.
func (r *run) lanes(work load.Work, list rig.Allowlist) (lanes []*lane) {
	for _, arm := range r.Arms {
		lanes = append(lanes, &lane{arm: arm, list: list, cannot: cmp.Or(r.missing[arm], arm.Cannot[work]), samples: map[string][]float64{}})
	}
	return lanes
}

// try calls f unless the lane or the run has stopped. An error stops the lane.
func (r *run) try(l *lane, f func() error) {
	if l.cannot != "" || r.ctx.Err() != nil {
		return
	}
	if err := f(); errors.Is(err, rig.ErrNotInstalled) {
		l.cannot = result.NotInstalled
	} else if err != nil {
		l.cannot = result.Failed
		r.fail(l.arm, err)
	}
}

// A race is a measure in which the lanes take turns.
type race struct {
	lanes          []*lane
	builds, rounds int
	// pinned keeps the hosts and the origin on the chosen cores.
	pinned bool
	// prepare returns the lane's turn on a new host, and the workers that it started, if any.
	prepare func(l *lane, h *rig.Host) (turn, *rig.Command, error)
}

// A turn passes each figure that it takes to record.
type turn func(record func(row string, sample float64)) error

func (r *run) race(c race) {
	cores := r.all
	if c.pinned {
		cores = r.pinned
	}
	r.progress.expect(c.builds * (c.rounds + 2) * len(c.lanes))
	for build := range c.builds {
		turns, closers := make([]turn, len(c.lanes)), make([]func() error, len(c.lanes))
		for _, i := range stats.Order(build, len(c.lanes)) {
			l := c.lanes[i]
			r.try(l, func() error {
				h, err := rig.NewHost(l.arm, r.Tools, l.list, cores)
				if err != nil {
					return err
				}
				var worker *rig.Command
				closers[i] = func() error { return errors.Join(stop(worker), h.Close()) }
				if err := l.set(h); err != nil {
					return err
				}
				turns[i], worker, err = c.prepare(l, h)
				return errors.Join(err, pinSelf(cores))
			})
			r.progress.step()
		}
		for round := -1; round < c.rounds; round++ {
			for _, i := range stats.Order(build*c.rounds+max(round, 0), len(c.lanes)) {
				record := c.lanes[i].add
				if round < 0 { // a warm-up
					record = func(string, float64) {}
				}
				r.try(c.lanes[i], func() error { return turns[i](record) })
				r.progress.step()
			}
		}
		for i, closeHost := range closers {
			if closeHost == nil {
				continue
			}
			if err := closeHost(); err != nil {
				r.fail(c.lanes[i].arm, err)
			}
		}
	}
}

// stop ends those of the commands that are not nil.
func stop(commands ...*rig.Command) (err error) {
	for _, c := range commands {
		if c != nil {
			err = errors.Join(err, c.Stop())
		}
	}
	return err
}

// fill gives row a cell for each lane that has samples for it, or a reason to have none.
func fill(row result.Row, lanes []*lane) result.Row {
	for _, l := range lanes {
		if samples := l.samples[row.ID]; l.cannot != "" {
			row.Cells = append(row.Cells, result.Cell{Arm: l.arm.Name, Cannot: l.cannot})
		} else if len(samples) > 0 {
			row.Cells = append(row.Cells, result.Measured(l.arm.Name, samples...))
		}
	}
	return row
}

// list adds rows of plain figures to the report.
func (r *run) list(lanes []*lane, rows ...result.Row) {
	for _, row := range rows {
		r.report.Rows = append(r.report.Rows, fill(row, lanes))
	}
}

// compare adds rows with ratios to bare.
func (r *run) compare(lanes []*lane, rows ...result.Row) {
	for _, row := range rows {
		row = fill(row, lanes)
		row.Compare()
		r.report.Rows = append(r.report.Rows, row)
	}
}
