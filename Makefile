VERSION := $(shell sed -n 's/^.define EQF_VERSION "\(.*\)"/\1/p' include/eqfind/runtime.h)
ABI     := 0
PREFIX  ?= /usr/local
BUILD   ?= build
CFLAGS  ?= -O3 -g1
PYTHON  ?= $(firstword $(wildcard $(CURDIR)/.conda/bin/python) /usr/bin/python3)
MAKEFLAGS += -j$(shell nproc)

# The predefined macros that identify the compiler and this processor, as NAME=VALUE.
COMPILER := $(shell $(CC) -march=native -dM -E -x c /dev/null 2> /dev/null | sed -En 's/^.define __(clang|GNUC|x86_64|AVX2)__ /\1=/p')
IS_CLANG := $(filter clang=1,$(COMPILER))
# From version 12, GCC dispatches on the instruction set at run time (EQF_VECTOR_CLONES). Other compilers need a flag.
ifneq ($(IS_CLANG)$(filter GNUC=11,$(COMPILER)),)
ARCH_FLAGS ?= $(if $(filter AVX2=1,$(COMPILER)),-march=x86-64-v3)
endif

# OpenBLAS comes before GSL, so that GSL's BLAS calls bind to it and not to the slow gslcblas.
DEPENDENCIES := -llapacke -lopenblas -lgsl -lgmp -lyaml -ljansson -lpng -lz
SYSTEM_LIBS  := -fopenmp -lm
FORTRAN_LIBS := -lgfortran $(if $(filter x86_64=1,$(COMPILER)),-lquadmath)
# The command line links statically where all archives exist: loading the libraries takes longer than a small discovery.
STATIC_LIBS  := $(DEPENDENCIES) $(FORTRAN_LIBS) $(if $(IS_CLANG),,-lgomp)
MISSING_ARCHIVES = $(filter-out /%,$(foreach archive,$(STATIC_LIBS:-l%=lib%.a),$(shell $(CC) -print-file-name=$(archive))))
LINK_STATIC  := -no-pie -Wl,-Bstatic,--start-group $(STATIC_LIBS) -Wl,--end-group,-Bdynamic
TOOL_LIBS    ?= $(if $(MISSING_ARCHIVES),$(DEPENDENCIES),$(LINK_STATIC)) $(SYSTEM_LIBS)

WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wno-format-nonliteral -Wvla -Wno-psabi $(if $(IS_CLANG),-Wno-pass-failed -Wno-missing-field-initializers) $(WERROR)
LANGUAGE := -std=c17 -D_GNU_SOURCE -fopenmp -Iinclude
CODEGEN  := -fPIC -fvisibility=hidden -fno-math-errno -fno-trapping-math -ffp-contract=fast -MMD -MP $(ARCH_FLAGS) $(SANITIZE)
COMPILE   = $(CC) $(LANGUAGE) $(CODEGEN) $(WARNINGS) $(CPPFLAGS) $(CFLAGS)

LIBRARY_SOURCES := $(sort $(wildcard src/*/*.c src/*/*/*.c))
TOOL_SOURCES    := $(sort $(wildcard tools/*.c tools/commands/*.c))
TEST_SOURCES    := $(sort $(wildcard tests/test_*.c))
SUPPORT_SOURCES := $(sort $(wildcard tests/support/*.c))
SCRIPT_TESTS    := $(sort $(wildcard tests/test_*.py))
# Each file in tools/commands is a command, and each YAML file in these folders is built into the library.
COMMANDS        := -D'EQF_COMMANDS=$(foreach c,$(sort $(wildcard tools/commands/*.c)),X($(basename $(notdir $(c)))))'
BUILT_IN        := $(sort $(wildcard dictionaries/*.yaml benchmarks/catalogue/*.yaml) src/expr/grammar.yaml)

LIBRARY_OBJECTS := $(LIBRARY_SOURCES:%.c=$(BUILD)/%.o) $(BUILD)/src/base/number.o $(BUILD)/built_in_files.o
TOOL_OBJECTS    := $(TOOL_SOURCES:%.c=$(BUILD)/%.o)
SUPPORT_OBJECTS := $(SUPPORT_SOURCES:%.c=$(BUILD)/%.o)
TESTS           := $(TEST_SOURCES:%.c=$(BUILD)/%)

.PHONY: all test test-c test-sanitized lint format install uninstall dist clean
.SECONDARY:
all: $(BUILD)/eqfind $(BUILD)/libeqfind.a $(BUILD)/libeqfind.so

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) -Isrc -c $< -o $@
ifeq ($(sort $(filter clang=1 x86_64=1,$(COMPILER))),clang=1 x86_64=1)
# clang 19 would also call the vector tan, which needs glibc 2.35.
$(BUILD)/src/expr/functions.o $(BUILD)/src/expr/program.o: CODEGEN += -fveclib=libmvec -fno-builtin-tan
endif
$(BUILD)/tools/%.o: tools/%.c
	@mkdir -p $(@D)
	$(COMPILE) -Itools $(COMMANDS) -c $< -o $@
$(BUILD)/tools/main.o: tools/commands
$(BUILD)/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -fno-exceptions -Isrc $(CODEGEN) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -c $< -o $@
$(BUILD)/built_in_files.c: scripts/embed $(BUILT_IN) $(sort $(dir $(BUILT_IN)))
	@mkdir -p $(@D)
	scripts/embed $(BUILT_IN) > $@
$(BUILD)/built_in_files.o: $(BUILD)/built_in_files.c
	$(COMPILE) -Isrc -c $< -o $@

$(BUILD)/libeqfind.a: $(LIBRARY_OBJECTS)
	rm -f $@ && $(AR) rcs $@ $^
$(BUILD)/libeqfind.so: $(LIBRARY_OBJECTS)
	$(CC) -shared -Wl,-soname,libeqfind.so.$(ABI) -Wl,--no-undefined $(LDFLAGS) $^ $(DEPENDENCIES) $(SYSTEM_LIBS) -o $@
	ln -sf libeqfind.so $@.$(ABI)
$(BUILD)/eqfind: $(TOOL_OBJECTS) $(BUILD)/libeqfind.a
	$(CC) $(SANITIZE) $(LDFLAGS) $^ $(TOOL_LIBS) -o $@
$(BUILD)/tests/test_%: $(BUILD)/tests/test_%.o $(SUPPORT_OBJECTS) $(BUILD)/libeqfind.a
	$(CC) $(SANITIZE) $(LDFLAGS) $^ -lcmocka $(DEPENDENCIES) $(SYSTEM_LIBS) -o $@
$(BUILD)/tests/test_allocation_failure: private SYSTEM_LIBS += -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc

test: all $(TESTS)
	EQFIND=$(abspath $(BUILD)/eqfind) PYTHON=$(PYTHON) scripts/run-tests $(SCRIPT_TESTS) $(TESTS)
test-c: $(TESTS)
	scripts/run-tests $(TESTS)
test-sanitized:
	$(MAKE) BUILD=$(BUILD)/sanitized CFLAGS='-O1 -g1' SANITIZE='-fsanitize=address,undefined -fno-sanitize-recover=all' test-c

C_FILES := $(shell find $(wildcard include src tools tests examples benchmarks) -name '*.[ch]' -o -name '*.cpp')
TIDY    := $(patsubst %.c,$(BUILD)/%.tidy,$(filter %.c,$(C_FILES)))
format:
	clang-format -i $(C_FILES)
lint: $(TIDY)
	clang-format --dry-run --Werror $(C_FILES)
	ruff check -q .
	ruff format -q --check .
	mypy --no-error-summary $(shell find tools benchmarks -name "*.py") setup.py
# The path-sensitive analyzer takes three quarters of the time. Tests run under the sanitizers instead.
$(BUILD)/tests/%.tidy: TIDY_CHECKS := --checks=-clang-analyzer-*
$(BUILD)/%.tidy: %.c .clang-tidy
	@mkdir -p $(@D)
	@clang-tidy --quiet $(TIDY_CHECKS) $< -- $(LANGUAGE) -Isrc -Itools $(COMMANDS) -Xclang -analyzer-config -Xclang max-nodes=20000 \
	    2> $@.log || { cat $@.log; exit 1; }
	@touch $@

ROOT := $(DESTDIR)$(PREFIX)
install: all
	install -D $(BUILD)/eqfind $(ROOT)/bin/eqfind
	install -Dm644 -t $(ROOT)/include/eqfind include/eqfind/*.h
	install -Dm644 -t $(ROOT)/lib $(BUILD)/libeqfind.a
	install -D $(BUILD)/libeqfind.so $(ROOT)/lib/libeqfind.so.$(ABI)
	ln -sf libeqfind.so.$(ABI) $(ROOT)/lib/libeqfind.so
	install -Dm644 -t $(ROOT)/share/eqfind/dictionaries dictionaries/*.yaml
	install -Dm644 -t $(ROOT)/share/man/man1 docs/eqfind.1
	install -d $(ROOT)/lib/pkgconfig
	sed 's|@PREFIX@|$(PREFIX)|; s|@VERSION@|$(VERSION)|; s|@LIBS@|$(DEPENDENCIES) $(FORTRAN_LIBS) $(SYSTEM_LIBS)|' eqfind.pc.in \
	    > $(ROOT)/lib/pkgconfig/eqfind.pc
uninstall:
	rm -f $(ROOT)/bin/eqfind $(ROOT)/lib/libeqfind.* $(ROOT)/lib/pkgconfig/eqfind.pc $(ROOT)/share/man/man1/eqfind.1
	rm -rf $(ROOT)/include/eqfind $(ROOT)/share/eqfind
dist:
	@mkdir -p $(BUILD)
	git archive --prefix=eqfind-$(VERSION)/ -o $(BUILD)/eqfind-$(VERSION).tar.gz HEAD
clean:
	rm -rf $(BUILD)

-include $(wildcard benchmarks/*.mk tests/*/*.mk) $(shell find $(addprefix $(BUILD)/,src tools tests benchmarks) -name '*.d' 2> /dev/null)
