package measure

import (
	"slices"

	"agentwall/bench/internal/result"
	"agentwall/bench/internal/rig"
)

// A variant is a measure's main row again, with a setting on some arms. Its lanes run in the same rounds as the plain
// ones, so that the two rows pair.
type variant struct {
	id, title string // added to the row's
	setting   rig.Setting
	arms      []string

	lanes []*lane // set by vary
}

// vary returns the plain lanes and those of the variants.
func vary(plain []*lane, variants []variant) []*lane {
	all := slices.Clone(plain)
	for i := range variants {
		v := &variants[i]
		for _, l := range plain {
			switch {
			case slices.Contains(v.arms, l.arm.Name):
				own := &lane{arm: l.arm, list: l.list, setting: v.setting, cannot: l.cannot, samples: map[string][]float64{}}
				v.lanes, all = append(v.lanes, own), append(all, own)
			case l.arm.Bare():
				v.lanes = append(v.lanes, l)
			}
		}
	}
	return all
}

// listVariants adds a row for each variant that had a wall to measure.
func (r *run) listVariants(plain result.Row, variants []variant) {
	for _, v := range variants {
		if slices.ContainsFunc(v.lanes, func(l *lane) bool { return l.arm.Ours }) {
			row := fill(plain, v.lanes)
			row.ID, row.Title = plain.ID+"-"+v.id, plain.Title+", "+v.title
			row.Compare()
			r.report.Rows = append(r.report.Rows, row)
		}
	}
}

func (l *lane) set(h *rig.Host) error {
	if l.setting == nil {
		return nil
	}
	return l.setting(h)
}
