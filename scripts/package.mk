# docs/admin.md explains these targets. install and uninstall honour PREFIX and DESTDIR.

ARCHES ?= amd64 arm64

.PHONY: package image install uninstall

package:
	for arch in $(ARCHES); do scripts/package/build dist $$arch tar deb rpm || exit; done

image:
	for arch in $(ARCHES); do scripts/package/build dist $$arch image || exit; done

# sudo's PATH seldom has Go, so run these as yourself: they call sudo for the copying alone.
PREFIX ?= /usr/local
as_root = $(if $(DESTDIR)$(filter-out /usr /usr/local,$(PREFIX))$(filter 0,$(shell id -u)),,sudo)

install uninstall: export PATH := $(PATH):/usr/local/go/bin
install uninstall:
	@tmp=$$(mktemp -d) && trap 'rm -rf "$$tmp"' EXIT && \
	scripts/package/build "$$tmp" "$$(go env GOHOSTARCH)" tree && \
	$(as_root) env PREFIX='$(PREFIX)' DESTDIR='$(if $(DESTDIR),$(abspath $(DESTDIR)))' \
		"$$tmp/agentwall/install" $(if $(filter uninstall,$@),--uninstall)
