PYTHON ?= python3
VENV ?= .venv
FLOORS ?= .venv-floors
TIMM ?= .venv-timm
TOOLS ?= .venv-tools
BIN = $(VENV)/bin
INSTALL = $(BIN)/pip install --quiet -c constraints.txt

.PHONY: demo test test-all test-floors test-gpu test-timm test-labelling-tools lint bench bench-selection bench-faults bench-timed
.SECONDARY:

demo: $(VENV)/.demo
	$(BIN)/sorespot demo

test: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -m "not slow" -n 2 --dist loadfile

test-gpu: $(VENV)/.dev
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'This torch sees no CUDA device.')"
	$(BIN)/pytest -q tests -k cuda -m "not slow"

test-all: $(VENV)/.dev
	$(BIN)/pytest -q

# The oldest version of everything that pyproject.toml gives a floor, in an environment of its own.
test-floors: $(BIN)/pip
	$(INSTALL) uv
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) $(FLOORS)
	grep -oE '[a-z0-9-]+(\[data\])?>=[0-9.]+' pyproject.toml | sed 's/\[data\]//; s/>=/==/' > $(FLOORS)/floors.txt
	$(BIN)/uv pip install --quiet --python $(FLOORS) -c $(FLOORS)/floors.txt -e ".[dev]"
	$(FLOORS)/bin/pytest -q $(TESTS)

# torchvision does not load beside the torch of constraints.txt.
$(TIMM)/.installed: pyproject.toml
	$(PYTHON) -m venv $(TIMM)
	$(TIMM)/bin/pip install --quiet torch==2.14.1 torchvision==0.29.1
	$(TIMM)/bin/pip install --quiet -e ".[demo,hf,onnx,timm]" hypothesis pytest segmentation-models-pytorch
	touch $@

# The second run is on timm's floor.
test-timm: $(TIMM)/.installed
	$(TIMM)/bin/pip install --quiet --upgrade timm
	$(TIMM)/bin/pytest -q tests/core/model/test_timm.py tests/tasks/detection/test_libraries.py tests/tasks/segmentation/test_mask_libraries.py
	$(TIMM)/bin/pip install --quiet $$(grep -oE 'timm>=[0-9.]+' pyproject.toml | sed 's/>=/==/')
	$(TIMM)/bin/pytest -q tests/core/model/test_timm.py

$(TOOLS)/.installed:
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet label-studio-sdk==2.1.6 datumaro==1.5.2
	touch $@

test-labelling-tools: $(VENV)/.dev $(TOOLS)/.installed
	LABELLING_TOOLS=$(abspath $(TOOLS))/bin/python $(BIN)/pytest -q tests/tasks/test_labelling_tools.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

BENCH = $(BIN)/python -m benchmarks.$(1) "$(SHARED)"

bench: $(VENV)/.bench $(TIMM)/.installed
	@test -d "$(PUBLIC)" || { echo "Give the folder with elpv/, BAR/, office/, camvid/ and ESPNet/: make bench PUBLIC=folder"; exit 2; }
	@test -d "$(SHARED)" || { echo "Give the folder of subjects and data: make bench SHARED=folder"; exit 2; }
	$(INSTALL) --no-deps torchattacks
	rm -rf benchmarks/work
	$(TIMM)/bin/python -m benchmarks.detection.subjects "$(SHARED)"
	$(MAKE) bench-timed
	OMP_NUM_THREADS=1 $(MAKE) -j2 bench-selection bench-faults
	$(call BENCH,publish.front_page) "$(PUBLIC)"
	$(call BENCH,publish.plots)

bench-selection:
	$(call BENCH,select.photos)
	$(call BENCH,select.second_opinion) "$(PUBLIC)"
	$(call BENCH,select.guesses) "$(PUBLIC)"
	$(call BENCH,select.selection)
	$(call BENCH,select.outputs_alone) "$(PUBLIC)"
	$(call BENCH,drift.drift)
	$(call BENCH,evaluate.leaks)
	$(call BENCH,evaluate.look_alikes) "$(PUBLIC)/elpv"
	$(call BENCH,check.front_ends)
	$(call BENCH,select.label_sets)
	$(call BENCH,diff.versions)
	$(call BENCH,evaluate.slices)
	$(call BENCH,evaluate.words) "$(PUBLIC)"
	$(call BENCH,evaluate.truthfulness)
	$(call BENCH,detection.measures) agreement gate samples
	$(call BENCH,detection.finding)
	$(call BENCH,detection.crops)
	$(call BENCH,detection.signals)
	$(BIN)/python -m benchmarks.segmentation.finding "$(PUBLIC)"
	$(BIN)/python -m benchmarks.segmentation.measures "$(PUBLIC)"
	$(call BENCH,across_commands.voices) selection encoders misfiled attacks
	$(call BENCH,across_commands.peers)
	$(call BENCH,generate.photo_generation)
	$(call BENCH,generate.mildness)
	$(call BENCH,repair.photo_hardening)
	$(call BENCH,repair.voice_repair)

bench-faults:
	$(call BENCH,diagnose.diagnosis)
	$(call BENCH,diagnose.few_classes) "$(PUBLIC)"
	$(call BENCH,explain.shortcuts) "$(PUBLIC)"
	$(call BENCH,explain.real) "$(PUBLIC)"
	$(call BENCH,repair.wrong_answers)
	$(call BENCH,repair.pools) "$(PUBLIC)"
	$(call BENCH,repair.hard_pools)
	$(call BENCH,repair.repair) hardening field_labels backdoors photo_backdoors roaming hardening_sources
	$(call BENCH,generate.generation) natural causes paper_claims attacks shapley_in_the_race
	$(call BENCH,neurons.shapley)
	$(call BENCH,across_commands.papers)
	$(call BENCH,across_commands.photo_swarms)
	$(call BENCH,across_commands.lenets)

# These time both cores, so they need the machine to themselves.
bench-timed:
	$(call BENCH,across_commands.ratios)
	$(call BENCH,select.speed)
	$(call BENCH,select.photo_speed)
	$(call BENCH,evaluate.evaluation)
	$(call BENCH,across_commands.devices)
	$(call BENCH,evaluate.viewer)
	$(call BENCH,detection.measures) speed growth
	$(call BENCH,across_commands.voices) million
	$(call BENCH,diagnose.diagnosis) times

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e ".[$*]"
	touch $@
