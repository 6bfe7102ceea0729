# make fuzz runs each libFuzzer target for FUZZ_SECONDS under ASan and UBSan; make fuzz-table runs one.
# What they learn and find stays in $(BUILD)/fuzz. They need clang: scripts/setup lint.
FUZZ_SECONDS ?= 600
FUZZ_TARGETS := table expression dictionary model
FUZZ_CHECKS  := -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all
FUZZ_OBJECTS  = $(filter $(foreach directory,base linalg optimize expr table data model weakform,$(BUILD)/src/$(directory)/%) %/built_in_files.o,$(LIBRARY_OBJECTS))

.PHONY: fuzz fuzz-programs $(FUZZ_TARGETS:%=fuzz-%)
fuzz: $(FUZZ_TARGETS:%=fuzz-%)
fuzz-programs:
	$(MAKE) BUILD=$(BUILD)/fuzz CC=clang CXX=clang++ CFLAGS='-O1 -g1' SANITIZE='$(FUZZ_CHECKS)' $(FUZZ_TARGETS:%=$(BUILD)/fuzz/%.fuzzer)
$(FUZZ_TARGETS:%=fuzz-%): fuzz-%: fuzz-programs
	@mkdir -p $(BUILD)/fuzz/corpus/$*
	OMP_NUM_THREADS=1 $(BUILD)/fuzz/$*.fuzzer -max_total_time=$(FUZZ_SECONDS) -max_len=4096 -timeout=20 -verbosity=0 \
	    -print_final_stats=1 -artifact_prefix=$(BUILD)/fuzz/$*- $(BUILD)/fuzz/corpus/$* tests/fuzz/seeds/$* \
	    $(if $(filter dictionary,$*),dictionaries)

$(BUILD)/libparsers.a: $(FUZZ_OBJECTS)
	rm -f $@ && $(AR) rcs $@ $^
$(BUILD)/%.fuzzer: $(BUILD)/tests/fuzz/%.o $(BUILD)/libparsers.a
	$(CC) -fsanitize=fuzzer $(SANITIZE) $^ $(DEPENDENCIES) $(SYSTEM_LIBS) -o $@
