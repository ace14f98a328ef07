package e2e

import (
	"net/http"

	"agentwall/internal/lab/model"
)

// A standInModel has Claude Code run each of its commands, and then says standInFarewell.
type standInModel struct{ commands []string }

const standInFarewell = model.Farewell

func (m standInModel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	model.Claude{Commands: m.commands}.ServeHTTP(w, r)
}
