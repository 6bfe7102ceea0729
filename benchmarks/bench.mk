# make bench [FILTER=words] [PYTHON=interpreter]: see benchmarks/README.md.
.PHONY: bench
bench: all $(BUILD)/bench
	@$(PYTHON) -B benchmarks/bench.py --build $(BUILD) $(FILTER)
$(BUILD)/bench: $(BUILD)/benchmarks/bench.o $(BUILD)/libeqfind.so
	$(CC) $(LDFLAGS) $< -L$(BUILD) -leqfind -Wl,-rpath,'$$ORIGIN' -o $@
